"""The most that one request may hold."""

from rwkv_web.errors import Option, OptionError

MAX_CHARACTERS = 2_000_000
MAX_TOKENS = 1_000_000
MAX_MESSAGES = 20_000
MAX_CHOICES = 128
MAX_STOPS = 64
MAX_STOP_CHARACTERS = 1000
MAX_TOP_LOGPROBS = 20
MAX_HELD_LOGPROBS = 500_000  # alternatives included, of echoed prompts or of a reply not streamed
MAX_TOOLS = 128
MAX_TOOL_CHARACTERS = 1_000_000
MAX_SCHEMA_VALUES = 100_000
MAX_EMBEDDING_INPUTS = 2048


def check_length(name: str, characters: int) -> None:
    """Refuse the option called `name` if its text is too long."""
    if characters > MAX_CHARACTERS:
        raise OptionError(
            f"The text of {name} has {characters:,} characters, and the limit is "
            f"{MAX_CHARACTERS:,}. Send less at a time.",
            reason="too-long",
            option=name,
            size=characters,
            limit=MAX_CHARACTERS,
            unit="characters",
        )


def check_held_logprobs(count: int, advice: str) -> None:
    """Refuse a reply that would keep too many log probabilities in memory at once."""
    if count > MAX_HELD_LOGPROBS:
        raise OptionError(
            Option("logprobs"),
            f" would give over {MAX_HELD_LOGPROBS:,} values at once, the limit. {advice}",
            reason="too-long",
            option="logprobs",
            size=count,
            limit=MAX_HELD_LOGPROBS,
            unit="tokens",
        )
