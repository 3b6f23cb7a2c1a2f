"""The syntax of regular expressions: JavaScript's, with the spellings that Python and Rust add."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from rwkv_web.text.grammar.regex import characters
from rwkv_web.text.grammar.regex.characters import CharacterSet

MAX_PATTERN_CHARACTERS = 20_000
_MAX_GROUP_DEPTH = 32

_CONTROLS = {"n": "\n", "r": "\r", "t": "\t", "f": "\f", "v": "\v", "0": "\0", "b": "\b"}
_COUNTS = {"*": (0, math.inf), "+": (1, math.inf), "?": (0, 1)}


class PatternError(ValueError):
    """The text is not a regular expression."""


class UnsupportedPatternError(PatternError):
    """It may be one, but cannot be enforced."""


@dataclass(frozen=True)
class Branches:
    options: tuple[tuple["Expression", ...], ...]


@dataclass(frozen=True)
class Counted:
    body: "Expression"
    least: int
    most: float


@dataclass(frozen=True)
class Lookahead:
    body: Branches
    wanted: bool


Expression = CharacterSet | Branches | Counted | Lookahead | Literal["^", "$"]


@lru_cache(256)
def parse(pattern: str) -> Branches:
    if len(pattern) > MAX_PATTERN_CHARACTERS:
        raise UnsupportedPatternError(f"it has over {MAX_PATTERN_CHARACTERS:,} characters")
    parser = _PatternParser(pattern)
    expression = parser.branches(0, "")
    if parser.take(r"\)"):
        raise PatternError("a ) closes nothing")
    return expression


def escape(text: str) -> str:
    return re.sub(r"[\\^$.|?*+()\[\]{}]", r"\\\g<0>", text)


class _PatternParser:
    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._at = 0

    def take(self, syntax: str) -> re.Match[str] | None:
        if found := _compiled(syntax).match(self._pattern, self._at):
            self._at = found.end()
        return found

    def branches(self, depth: int, flags: str) -> Branches:
        if depth > _MAX_GROUP_DEPTH:
            raise UnsupportedPatternError(f"its groups are nested over {_MAX_GROUP_DEPTH} deep")
        options: list[list[Expression]] = [[]]
        while not self.take(r"(?=\))|\Z"):
            if self.take(r"\|"):
                options.append([])
            elif found := self.take(r"\(\?([isu]+)\)"):
                flags += found[1]
            else:
                options[-1].append(self._counted(self._atom(depth, flags)))
        return Branches(tuple(map(tuple, options)))

    def _counted(self, body: Expression) -> Expression:
        if found := self.take(r"[*+?]"):
            least, most = _COUNTS[found[0]]
        elif found := self.take(r"\{([0-9]{1,18})(?:(,)([0-9]{0,18}))?\}"):
            least = int(found[1])
            most = int(found[3]) if found[3] else math.inf if found[2] else least
        else:
            return body
        if least > most:
            raise PatternError(f"the counts of {found[0]} are out of order")
        if self.take(r"\+"):
            raise UnsupportedPatternError("a possessive count is not supported")
        self.take(r"\?")  # laziness changes which match is found, not whether one is
        return Counted(body, least, most)

    def _atom(self, depth: int, flags: str) -> Expression:
        if self.take(r"\("):
            return self._group(depth, flags)
        if found := self.take(r"[$^]|\\[AZz]"):
            return "^" if found[0] in ("^", r"\A") else "$"
        if found := self.take(r"[*+?]|\{[0-9]+,?[0-9]*\}"):
            raise PatternError(f"{found[0][:40]} has nothing to repeat")
        if found := self.take(r"\{,[0-9]*\}"):
            raise UnsupportedPatternError(f"engines differ on {found[0][:40]}, so begin it with 0")
        if self.take(r"\\[bB]"):
            raise UnsupportedPatternError("a word boundary is not supported")
        if self.take(r"\."):
            return characters.ANY if "s" in flags else characters.DOT
        negated = False
        if found := self.take(r"\[(\^?)"):
            negated, members = bool(found[1]), self._members()
        else:
            members = _as_set(self._character())
        members = members.in_any_case() if "i" in flags else members
        return members.negated() if negated else members

    def _group(self, depth: int, flags: str) -> Expression:
        look = self.take(r"\?([=!])")
        if not look and (found := self.take(r"\?(?:([isu]*):|P?<\w+>)")):
            flags += found[1] or ""
        elif not look and (found := self.take(r"\?(<[=!]|P=|.?)")):
            kind = "a lookbehind" if found[1][:1] == "<" else f"a group that begins ({found[0]}"
            raise UnsupportedPatternError(f"{kind} is not supported")
        body = self.branches(depth + 1, flags)
        if not self.take(r"\)"):
            raise PatternError("a ( is not closed")
        return Lookahead(body, look[1] == "=") if look else body

    def _members(self) -> CharacterSet:
        members = []
        while not self.take(r"\]"):
            if found := self.take(r"\[:\^?[a-z]+:\]|&&"):
                raise UnsupportedPatternError(f"engines differ on {found[0][:40]} inside [ ]")
            low = self._character()
            if isinstance(low, int) and self.take(r"-(?!\]|\\[dDsSwWpP])"):
                high = self._character()
                if not isinstance(high, int) or high < low:
                    raise PatternError("a range of characters is out of order")
                low = CharacterSet.of(((low, high),))
            members.append(_as_set(low))
        return CharacterSet.union(members)

    def _character(self) -> int | CharacterSet:
        if found := self.take(r"[^\\]|\\[^0-9A-Za-z]"):
            return ord(found[0][-1])
        if found := self.take(r"\\([nrtfvb]|0(?![0-9]))"):
            return ord(_CONTROLS[found[1]])
        if found := self.take(r"\\([dDsSwW])"):
            members = characters.SHORTHANDS[found[1].lower()]
            return members.negated() if found[1].isupper() else members
        if found := self.take(r"\\([pP])(?:\{([\w=]+)\}|([A-Z]))"):
            if (named := characters.category(found[2] or found[3])) is None:
                raise UnsupportedPatternError(f"{found[0][:40]} is not a category such as \\p{{L}}")
            return named.negated() if found[1] == "P" else named
        if found := self.take(r"\\u([dD][89abAB]HH)\\u([dD][c-fC-F]HH)"):
            return ord(bytes.fromhex(found[1] + found[2]).decode("utf-16-be"))
        if found := self.take(r"\\(?:x(HH)|u(H{4})|U(H{8})|[ux]\{(H{1,6})\})"):
            if (code := int(found[found.lastindex or 0], 16)) > characters.LAST:
                raise PatternError(f"{found[0]} is not a character")
            return code
        if found := self.take(r"\\."):
            kind = "a back reference" if found[0][1] in "123456789k" else f"the escape {found[0]}"
            raise UnsupportedPatternError(f"{kind} is not supported")
        raise PatternError("it ends inside [ ] or after \\")


def _as_set(member: int | CharacterSet) -> CharacterSet:
    return CharacterSet.of(((member, member),)) if isinstance(member, int) else member


@lru_cache
def _compiled(syntax: str) -> re.Pattern[str]:
    return re.compile(syntax.replace("H", "[0-9A-Fa-f]"), re.DOTALL)
