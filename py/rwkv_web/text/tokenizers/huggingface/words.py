"""From text to words: the normalizers and pre-tokenizers of a `tokenizer.json`."""

import re
import unicodedata
from collections.abc import Callable
from functools import partial
from typing import Literal

from rwkv_web.text.tokenizers.huggingface.components import (
    Component,
    UnsupportedTokenizerError,
    refuse_others,
)

# Unicode's White_Space. Python's own notion adds U+001C to U+001F.
SPACES = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)

# Byte-level files spell each byte as a visible character: itself, or else U+0100 onwards.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_SPELLING = {byte: byte for byte in _VISIBLE} | {
    byte: 0x100 + index for index, byte in enumerate(sorted({*range(256)} - {*_VISIBLE}))
}
_BYTE_OF = {chr(code): byte for byte, code in _SPELLING.items()}

# `re` has no Unicode categories, so these run on ASCII stand-ins.
_GPT2_WORD = re.compile(
    r"'s|'t|'re|'ve|'m|'ll|'d| ?[A-Za-z]+| ?[0-9]+| ?[^\sA-Za-z0-9]+|\s+(?!\S)|\s+", re.ASCII
)
_WORD_OR_SIGNS = re.compile(r"\w+|[^\w\s]+", re.ASCII)
_NOT_SPACES = re.compile(f"[^{SPACES}]+")
_OTHER_WORD_CHARACTERS = re.compile(  # the joiners, and letters in circles and squares
    "[\u200c\u200d\u24b6-\u24e9\U0001f130-\U0001f149\U0001f150-\U0001f169\U0001f170-\U0001f189]"
)
_SLICE = 256


def normalizer(step: Component) -> Callable[[str], str]:
    match step["type"]:
        case "NFC" | "NFD" | "NFKC" | "NFKD":
            return partial(_normalize, step["type"])
        case "Lowercase":  # letter by letter, so with no final sigma
            return lambda text: text.replace("\u03a3", "\u03c3").lower()
        case "StripAccents":
            return lambda text: "".join(c for c in text if unicodedata.category(c)[0] != "M")
        case "Strip":
            left, right = (SPACES if step[key] else "" for key in ("strip_left", "strip_right"))
            return lambda text: text.lstrip(left).rstrip(right)
        case "Replace":
            old, new = _plain_pattern(step), str(step["content"])
            return lambda text: text.replace(old, new)
    raise UnsupportedTokenizerError(f"the {step['type']} normalizer")


def splitter(step: Component) -> Callable[[str], list[str]]:
    """A pre-tokenizer. Some of the words that it gives may be empty."""
    match step["type"]:
        case "ByteLevel":
            refuse_others(step, "add_prefix_space", "use_regex", "trim_offsets")
            return partial(_byte_words, step["add_prefix_space"], step.get("use_regex", True))
        case "WhitespaceSplit":
            refuse_others(step)
            return _NOT_SPACES.findall
        case "Whitespace":
            refuse_others(step)
            return partial(_find, _WORD_OR_SIGNS, lambda c: "a" if is_word_character(c) else "!")
        case "Digits":
            refuse_others(step, "individual_digits")
            digits = re.compile(r"\d|\D+" if step["individual_digits"] else r"\d+|\D+")
            return partial(_find, digits, _gpt2_stand_in)
        case "CharDelimiterSplit":
            refuse_others(step, "delimiter")
            return re.compile(re.escape(step["delimiter"])).split
        case "Split":
            refuse_others(step, "pattern", "behavior")
            if step["behavior"] not in ("Isolated", "Removed"):
                raise UnsupportedTokenizerError(f"Split with the behavior {step['behavior']}")
            delimiter = re.escape(_plain_pattern(step))
            return re.compile(
                f"({delimiter})" if step["behavior"] == "Isolated" else delimiter
            ).split
    raise UnsupportedTokenizerError(f"the {step['type']} pre-tokenizer")


def ends_words_at_lines(step: Component) -> bool:
    """Whether this pre-tokenizer always cuts between a line end and a letter."""
    return step["type"] in ("ByteLevel", "Whitespace", "WhitespaceSplit") and bool(
        step.get("use_regex", True)
    )


def is_word_character(character: str) -> bool:
    """As `\\w` is defined by Unicode, which Python's differs from."""
    category = unicodedata.category(character)
    is_listed = category[0] in "LM" or category in ("Nd", "Nl", "Pc")
    return is_listed or _OTHER_WORD_CHARACTERS.match(character) is not None


def spelt_bytes(spelling: str) -> bytes:
    """The bytes of a byte-level token. One that is not spelt in that way stands for itself."""
    try:
        return bytes(map(_BYTE_OF.__getitem__, spelling))
    except KeyError:
        return spelling.encode()


def _byte_words(prefix_space: bool, use_regex: bool, text: str) -> list[str]:
    if prefix_space and not text.startswith(" "):
        text = " " + text
    words = _find(_GPT2_WORD, _gpt2_stand_in, text) if use_regex else [text]
    spelt = {word: word.encode().decode("latin-1").translate(_SPELLING) for word in set(words)}
    return [spelt[word] for word in words]


def _find(pattern: re.Pattern[str], stand_in: Callable[[str], str], text: str) -> list[str]:
    if text.isascii():
        return pattern.findall(text)
    table = {ord(c): "\t" if c in SPACES else stand_in(c) for c in set(text) if not c.isascii()}
    return [text[word.start() : word.end()] for word in pattern.finditer(text.translate(table))]


def _gpt2_stand_in(character: str) -> str:
    return {"L": "a", "N": "0"}.get(unicodedata.category(character)[0], "!")


def _normalize(form: Literal["NFC", "NFD", "NFKC", "NFKD"], text: str) -> str:
    """`unicodedata` puts a run of marks in order in quadratic time, so it gets them sorted."""
    if len(text) > _SLICE and not text.isascii():
        apart: Literal["NFD", "NFKD"] = "NFKD" if "K" in form else "NFD"
        slices = (text[start : start + _SLICE] for start in range(0, len(text), _SLICE))
        text = "".join(unicodedata.normalize(apart, part) for part in slices)
        if marks := "".join(filter(unicodedata.combining, set(text))):
            text = re.sub(f"[{marks}]{{2,}}", _sorted_marks, text)
    return unicodedata.normalize(form, text)


def _sorted_marks(run: re.Match[str]) -> str:
    return "".join(sorted(run[0], key=unicodedata.combining))


def _plain_pattern(step: Component) -> str:
    if "String" not in step["pattern"]:  # its dialect is Oniguruma's, and it may take for ever
        raise UnsupportedTokenizerError(f"{step['type']} with a Regex")
    return str(step["pattern"]["String"])
