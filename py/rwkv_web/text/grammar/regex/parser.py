"""A parser of regular expressions: JavaScript's syntax, with what Python and Rust add to it."""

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
_QUANTIFIERS = {"*": (0, math.inf), "+": (1, math.inf), "?": (0, 1)}

_HEX = "[0-9A-Fa-f]"
_SURROGATE_PAIR = rf"\\u([dD][89abAB]{_HEX}{{2}})\\u([dD][c-fC-F]{_HEX}{{2}})"
# \xFF, \uFFFF, \U0010FFFF, \u{10FFFF} or \x{10FFFF}
_CODE_POINT = rf"\\(?:x({_HEX}{{2}})|u({_HEX}{{4}})|U({_HEX}{{8}})|[ux]\{{({_HEX}{{1,6}})\}})"


class PatternError(ValueError):
    """The text is not a regular expression."""


class UnsupportedPatternError(PatternError):
    """The text may be a regular expression, but it cannot be enforced."""


@dataclass(frozen=True)
class Alternation:
    """`ab|cd`: any one of several sequences. A group is one too, perhaps with a single option."""

    options: tuple[tuple["Expression", ...], ...]


@dataclass(frozen=True)
class Repetition:
    """`a*`, `a+`, `a?` or `a{least,most}`."""

    body: "Expression"
    least: int
    most: float


@dataclass(frozen=True)
class Lookahead:
    """`(?=body)` if it is positive, and `(?!body)` if not."""

    body: Alternation
    positive: bool


Expression = CharacterSet | Alternation | Repetition | Lookahead | Literal["^", "$"]


@lru_cache(256)
def parse(pattern: str) -> Alternation:
    """The pattern's syntax tree."""
    if len(pattern) > MAX_PATTERN_CHARACTERS:
        raise UnsupportedPatternError(f"it has over {MAX_PATTERN_CHARACTERS:,} characters")
    return _Parser(pattern).whole()


def escape(text: str) -> str:
    """A pattern that matches exactly this text."""
    return re.sub(r"[\\^$.|?*+()\[\]{}]", r"\\\g<0>", text)


class _Parser:
    """A recursive-descent parser. `flags` are the letters of the inline flags in force."""

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._offset = 0

    def whole(self) -> Alternation:
        expression = self._alternation(depth=0, flags="")
        if self._take(r"\)"):
            raise PatternError("a ) closes nothing")
        return expression

    def _take(self, syntax: str) -> re.Match[str] | None:
        """Move past the text that `syntax` matches here, if it does."""
        found = _compiled(syntax).match(self._pattern, self._offset)
        if found:
            self._offset = found.end()
        return found

    def _alternation(self, depth: int, flags: str) -> Alternation:
        """Everything up to a closing bracket or the pattern's end."""
        if depth > _MAX_GROUP_DEPTH:
            raise UnsupportedPatternError(f"its groups are nested over {_MAX_GROUP_DEPTH} deep")
        options: list[list[Expression]] = [[]]
        while not self._take(r"(?=\))|\Z"):
            if self._take(r"\|"):
                options.append([])
            elif found := self._take(r"\(\?([isu]+)\)"):
                flags += found[1]
            else:
                options[-1].append(self._quantified(self._atom(depth, flags)))
        return Alternation(tuple(map(tuple, options)))

    def _quantified(self, body: Expression) -> Expression:
        """The body, with the quantifier that follows it if there is one."""
        if found := self._take(r"[*+?]"):
            least, most = _QUANTIFIERS[found[0]]
        elif found := self._take(r"\{([0-9]{1,18})\}"):
            least = most = int(found[1])
        elif found := self._take(r"\{([0-9]{1,18}),([0-9]{0,18})\}"):
            least = int(found[1])
            most = int(found[2]) if found[2] else math.inf
        else:
            return body
        if least > most:
            raise PatternError(f"the counts of {found[0]} are out of order")
        if self._take(r"\+"):
            raise UnsupportedPatternError("a possessive count is not supported")
        self._take(r"\?")  # laziness changes which match is found, not whether one is
        return Repetition(body, least, most)

    def _atom(self, depth: int, flags: str) -> Expression:
        if self._take(r"\("):
            return self._group(depth, flags)
        if self._take(r"\^|\\A"):
            return "^"
        if self._take(r"\$|\\[Zz]"):
            return "$"
        if found := self._take(r"[*+?]|\{[0-9]+,?[0-9]*\}"):
            raise PatternError(f"{found[0][:40]} has nothing to repeat")
        if found := self._take(r"\{,[0-9]*\}"):
            raise UnsupportedPatternError(f"engines differ on {found[0][:40]}, so begin it with 0")
        if self._take(r"\\[bB]"):
            raise UnsupportedPatternError("a word boundary is not supported")
        if self._take(r"\."):
            return characters.ANY if "s" in flags else characters.DOT

        negated = self._take(r"\[\^")
        if negated or self._take(r"\["):
            members = self._class_members()
        else:
            members = _as_set(self._character())
        if "i" in flags:
            members = members.in_any_case()
        return members.negated() if negated else members

    def _group(self, depth: int, flags: str) -> Expression:
        """What follows an opening bracket, and the closing one."""
        lookahead = None
        if found := self._take(r"\?([=!])"):
            lookahead = found[1]
        elif found := self._take(r"\?([isu]*):"):
            flags += found[1]
        elif self._take(r"\?P?<\w+>"):
            pass  # a group's name changes nothing
        elif self._take(r"\?<"):
            raise UnsupportedPatternError("a lookbehind is not supported")
        elif found := self._take(r"\?(P=|.?)"):
            raise UnsupportedPatternError(f"a group that begins ({found[0]} is not supported")
        body = self._alternation(depth + 1, flags)
        if not self._take(r"\)"):
            raise PatternError("a ( is not closed")
        return Lookahead(body, positive=lookahead == "=") if lookahead else body

    def _class_members(self) -> CharacterSet:
        """What follows `[` or `[^`, and the closing bracket."""
        members = []
        while not self._take(r"\]"):
            if found := self._take(r"\[:\^?[a-z]+:\]|&&"):
                raise UnsupportedPatternError(f"engines differ on {found[0][:40]} inside [ ]")
            member = self._character()
            # A hyphen is itself at the end, and beside a class such as \d.
            if isinstance(member, int) and self._take(r"-(?!\]|\\[dDsSwWpP])"):
                last = self._character()
                if not isinstance(last, int) or last < member:
                    raise PatternError("a range of characters is out of order")
                member = CharacterSet.of(((member, last),))
            members.append(_as_set(member))
        return CharacterSet.union(members)

    def _character(self) -> int | CharacterSet:
        """One character's code point, or the class that an escape stands for."""
        if found := self._take(r"[^\\]|\\[^0-9A-Za-z]"):
            return ord(found[0][-1])
        if found := self._take(r"\\([nrtfvb]|0(?![0-9]))"):
            return ord(_CONTROLS[found[1]])
        if found := self._take(r"\\([dDsSwW])"):
            members = characters.SHORTHANDS[found[1].lower()]
            return members.negated() if found[1].isupper() else members
        if found := self._take(r"\\([pP])(?:\{([\w=]+)\}|([A-Z]))"):
            named = characters.category(found[2] or found[3])
            if named is None:
                raise UnsupportedPatternError(f"{found[0][:40]} is not a category such as \\p{{L}}")
            return named.negated() if found[1] == "P" else named
        if found := self._take(_SURROGATE_PAIR):
            return ord(bytes.fromhex(found[1] + found[2]).decode("utf-16-be"))
        if found := self._take(_CODE_POINT):
            code = int("".join(found.groups(default="")), 16)
            if code > characters.LAST:
                raise PatternError(f"{found[0]} is not a character")
            return code
        if self._take(r"\\[1-9k]"):
            raise UnsupportedPatternError("a back reference is not supported")
        if found := self._take(r"\\."):
            raise UnsupportedPatternError(f"the escape {found[0]} is not supported")
        raise PatternError("it ends inside [ ] or after \\")


def _as_set(member: int | CharacterSet) -> CharacterSet:
    return CharacterSet.of(((member, member),)) if isinstance(member, int) else member


@lru_cache
def _compiled(syntax: str) -> re.Pattern[str]:
    return re.compile(syntax, re.DOTALL)
