"""A completion's `prompt` and an embedding's `input`: strings or token ids, one or several."""

from rwkv_web.errors import OptionError
from rwkv_web.runtime.inputs import are_plain_ids
from rwkv_web.serving.options import OptionReader, integer, listed
from rwkv_web.serving.requests.limits import MAX_CHOICES, MAX_TOKENS, check_length

TextOrTokens = str | list[int]


def read_texts(name: str, value: object, vocabulary_size: int, most: int) -> list[TextOrTokens]:
    """One text, or a list of up to `most`. Each is a string or a list of token ids."""
    entries = listed(name, value, "a list", most) if _is_batch(value) else [value]
    texts = []
    length = 0
    for entry in entries:
        text = _read_text(name, entry, vocabulary_size)
        length += len(text)
        check_length(name, length)
        texts.append(text)
    return texts


def read_prompts(options: OptionReader, vocabulary_size: int, choices: int) -> list[TextOrTokens]:
    """The prompts of a completion that writes `choices` choices for each."""
    prompts = read_texts("prompt", options.take("prompt"), vocabulary_size, MAX_CHOICES)
    total = len(prompts) * choices
    if total > MAX_CHOICES:
        raise OptionError(
            f"{len(prompts)} prompts with n: {choices} make {total:,} choices, "
            f"and the limit is {MAX_CHOICES}. Send fewer at a time.",
            option="prompt",
        )
    return prompts


def _is_batch(value: object) -> bool:
    """Whether this is a list of texts, and not one text's list of ids."""
    if not isinstance(value, list | tuple) or not value:
        return False
    return isinstance(value[0], str | list | tuple)


def _read_text(name: str, value: object, vocabulary_size: int) -> TextOrTokens:
    if isinstance(value, str):
        return value
    tokens = listed(name, value, "a string or a list of token ids", MAX_TOKENS)
    if are_plain_ids(tokens, vocabulary_size):
        return list(tokens)
    entry_name = f"{name}[]"
    return [integer(entry_name, token, 0, vocabulary_size - 1) for token in tokens]
