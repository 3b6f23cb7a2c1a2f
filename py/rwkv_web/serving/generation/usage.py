"""The token counts and timings of a reply."""

from time import perf_counter
from typing import Any


class UsageMeter:
    """Counts the tokens that a request reads and writes, and times them."""

    def __init__(self, choices: int) -> None:
        self._choices = choices
        self._prompt_tokens = 0
        self._cached_tokens = 0
        self._completion_tokens = 0
        self._earlier_tokens = 0
        self.start()

    def start(self) -> None:
        self._started_at = self._first_token_at = self._last_token_at = perf_counter()

    def count_prompt(self, tokens: int, cached: int) -> None:
        self._prompt_tokens += tokens
        self._cached_tokens += cached

    def count_earlier(self, tokens: int) -> None:
        """Count the tokens of an earlier run of this reply. They have no part in the timings."""
        self._earlier_tokens += tokens

    def count_token(self) -> None:
        self._last_token_at = perf_counter()
        if self._completion_tokens == 0:
            self._first_token_at = self._last_token_at
        self._completion_tokens += 1

    def report(self) -> dict[str, Any]:
        """OpenAI's `usage`, with WebLLM's timings under `extra`."""
        prefill_seconds = self._first_token_at - self._started_at
        decode_seconds = self._last_token_at - self._first_token_at
        prefill_tokens = self._prompt_tokens - self._cached_tokens
        # Each choice's first token comes from reading the prompt, so it is not a decode step.
        decode_tokens = max(0, self._completion_tokens - self._choices)
        completion_tokens = self._earlier_tokens + self._completion_tokens
        return {
            "prompt_tokens": self._prompt_tokens,
            "completion_tokens": completion_tokens,
            "total_tokens": self._prompt_tokens + completion_tokens,
            "prompt_tokens_details": {"cached_tokens": self._cached_tokens},
            "extra": {
                "e2e_latency_s": self._last_token_at - self._started_at,
                "time_to_first_token_s": prefill_seconds,
                "prefill_tokens_per_s": _rate(prefill_tokens, prefill_seconds),
                "decode_tokens_per_s": _rate(decode_tokens, decode_seconds),
            },
        }


def _rate(tokens: int, seconds: float) -> float:
    return tokens / seconds if seconds > 0 else 0.0
