"""The pre-tokenizers of a `tokenizer.json`, which cut a text into the words that tokens stay in."""

import re
import unicodedata
from collections.abc import Callable
from functools import partial

from rwkv_web.text.tokenizers.huggingface import byte_level
from rwkv_web.text.tokenizers.huggingface.characters import SPACES, is_word_character
from rwkv_web.text.tokenizers.huggingface.components import (
    Component,
    UnsupportedTokenizerError,
    plain_pattern,
    refuse_others,
)

# `re` has no Unicode categories, so these run on ASCII stand-ins: see `_find_all`.
_GPT2_WORD = re.compile(
    r"'s|'t|'re|'ve|'m|'ll|'d| ?[A-Za-z]+| ?[0-9]+| ?[^\sA-Za-z0-9]+|\s+(?!\S)|\s+", re.ASCII
)
_WORD_OR_SIGNS = re.compile(r"\w+|[^\w\s]+", re.ASCII)
_PUNCTUATION = r"!-/:-@\[-`{-~"
_BERT_WORD = re.compile(rf"[{_PUNCTUATION}]|[^{_PUNCTUATION}\s]+", re.ASCII)

_NOT_SPACES = re.compile(f"[^{SPACES}]+")
_CUT_AT_SPACES = ("Whitespace", "WhitespaceSplit", "BertPreTokenizer")


def pre_tokenizer(step: Component) -> Callable[[str], list[str]]:
    """The function that a pre-tokenizer's description stands for. Some words may be empty."""
    match step["type"]:
        case "ByteLevel":
            refuse_others(step, "add_prefix_space", "use_regex", "trim_offsets")
            return partial(_byte_level_words, step["add_prefix_space"], step.get("use_regex", True))
        case "WhitespaceSplit":
            refuse_others(step)
            return _NOT_SPACES.findall
        case "Whitespace":
            refuse_others(step)
            return partial(_find_all, _WORD_OR_SIGNS, _word_stand_in)
        case "BertPreTokenizer":
            refuse_others(step)
            return partial(_find_all, _BERT_WORD, _punctuation_stand_in)
        case "Digits":
            refuse_others(step, "individual_digits")
            digits = re.compile(r"\d|\D+" if step["individual_digits"] else r"\d+|\D+")
            return partial(_find_all, digits, _letter_or_digit_stand_in)
        case "CharDelimiterSplit":
            refuse_others(step, "delimiter")
            return re.compile(re.escape(step["delimiter"])).split
        case "Split":
            refuse_others(step, "pattern", "behavior")
            return _split_pattern(step).split
    raise UnsupportedTokenizerError(f"the {step['type']} pre-tokenizer")


def cuts_at_line_ends(step: Component) -> bool:
    """Whether this pre-tokenizer always cuts between a line end and a letter."""
    if step["type"] == "ByteLevel":
        return bool(step.get("use_regex", True))
    return step["type"] in _CUT_AT_SPACES


def _split_pattern(step: Component) -> re.Pattern[str]:
    delimiter = re.escape(plain_pattern(step))
    if step["behavior"] == "Isolated":
        return re.compile(f"({delimiter})")  # `split` keeps what a group matches
    if step["behavior"] == "Removed":
        return re.compile(delimiter)
    raise UnsupportedTokenizerError(f"Split with the behavior {step['behavior']}")


def _byte_level_words(prefix_space: bool, use_regex: bool, text: str) -> list[str]:
    if prefix_space and not text.startswith(" "):
        text = " " + text
    words = _find_all(_GPT2_WORD, _letter_or_digit_stand_in, text) if use_regex else [text]
    spellings = {word: byte_level.spell(word) for word in set(words)}
    return [spellings[word] for word in words]


def _find_all(pattern: re.Pattern[str], stand_in: Callable[[str], str], text: str) -> list[str]:
    """The matches of an ASCII pattern, where each other character counts as its stand-in."""
    if text.isascii():
        return pattern.findall(text)
    table = {ord(c): "\t" if c in SPACES else stand_in(c) for c in set(text) if not c.isascii()}
    return [text[word.start() : word.end()] for word in pattern.finditer(text.translate(table))]


def _letter_or_digit_stand_in(character: str) -> str:
    return {"L": "a", "N": "0"}.get(unicodedata.category(character)[0], "!")


def _word_stand_in(character: str) -> str:
    return "a" if is_word_character(character) else "!"


def _punctuation_stand_in(character: str) -> str:
    return "!" if unicodedata.category(character).startswith("P") else "a"
