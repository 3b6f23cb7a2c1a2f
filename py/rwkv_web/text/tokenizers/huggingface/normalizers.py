"""The normalizers of a `tokenizer.json`, which rewrite a text before it is cut into words."""

import re
import unicodedata
from collections.abc import Callable
from functools import partial
from typing import Literal

from rwkv_web.text.tokenizers.huggingface.characters import SPACES
from rwkv_web.text.tokenizers.huggingface.components import (
    Component,
    UnsupportedTokenizerError,
    plain_pattern,
    refuse_others,
)

_SLICE = 256  # the most characters that `unicodedata` is given to sort
_CHINESE = re.compile(
    "[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002a6df\U0002a700-\U0002b81f"
    "\U0002b920-\U0002ceaf\U0002f800-\U0002fa1f]"
)


def normalizer(step: Component) -> Callable[[str], str]:
    """The function that a normalizer's description stands for."""
    match step["type"]:
        case "NFC" | "NFD" | "NFKC" | "NFKD":
            return partial(_unicode_form, step["type"])
        case "Lowercase":
            return _lowercase
        case "StripAccents":
            return partial(_without_categories, ("Mn", "Mc", "Me"))
        case "Strip":
            left = SPACES if step["strip_left"] else ""
            right = SPACES if step["strip_right"] else ""
            return lambda text: text.lstrip(left).rstrip(right)
        case "Replace":
            old, new = plain_pattern(step), str(step["content"])
            return lambda text: text.replace(old, new)
        case "BertNormalizer":
            refuse_others(step, "clean_text", "handle_chinese_chars", "strip_accents", "lowercase")
            return partial(_bert, step)
    raise UnsupportedTokenizerError(f"the {step['type']} normalizer")


def _lowercase(text: str) -> str:
    """Lower case, letter by letter: unlike `str.lower`, it writes no final sigma."""
    return text.replace("\u03a3", "\u03c3").lower()


def _without_categories(categories: tuple[str, ...], text: str) -> str:
    dropped = {ord(c): None for c in set(text) if unicodedata.category(c) in categories}
    return text.translate(dropped)


def _bert(options: Component, text: str) -> str:
    """BERT's clean-up. It strips accents when it lowers the case, unless told otherwise."""
    if options.get("clean_text"):
        text = re.sub("[\t\n\r]", " ", text).replace("\ufffd", "")
        text = _without_categories(("Cc", "Cf", "Co"), text)
        text = re.sub(f"[{SPACES}]", " ", text)
    if options.get("handle_chinese_chars"):
        text = _CHINESE.sub(r" \g<0> ", text)
    strip_accents = options.get("strip_accents")
    if strip_accents or (strip_accents is None and options.get("lowercase")):
        text = _without_categories(("Mn",), _unicode_form("NFD", text))
    return _lowercase(text) if options.get("lowercase") else text


def _unicode_form(form: Literal["NFC", "NFD", "NFKC", "NFKD"], text: str) -> str:
    """The text in a Unicode normal form.

    `unicodedata` sorts a run of combining marks in quadratic time. So a long text is first
    decomposed a slice at a time, and its marks are sorted here.
    """
    if len(text) > _SLICE and not text.isascii():
        decomposed: Literal["NFD", "NFKD"] = "NFKD" if "K" in form else "NFD"
        slices = (text[start : start + _SLICE] for start in range(0, len(text), _SLICE))
        text = "".join(unicodedata.normalize(decomposed, part) for part in slices)
        marks = "".join(filter(unicodedata.combining, set(text)))
        if marks:
            text = re.sub(f"[{marks}]{{2,}}", _sorted_marks, text)
    return unicodedata.normalize(form, text)


def _sorted_marks(run: re.Match[str]) -> str:
    return "".join(sorted(run[0], key=unicodedata.combining))
