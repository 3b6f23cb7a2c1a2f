"""Numbers within bounds and on a step, digit by digit."""

import math
import sys
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from rwkv_web.text.grammar.rules import Expandable, Rule, between, either, repeat

MAX_DIGITS = 15  # every such number survives a round trip through a double
_LONGEST_BOUND = 20  # digits of a 64-bit integer
_ROUNDED_STEP_DIGITS = 6  # past these, Pydantic refuses some true multiples of 0.01
_SPARE_DIGITS = 4  # past the first that the bounds call for

_DIGIT = (between(0x30, 0x39),)
_INTEGER = either((), (b"-",)) + either(
    (b"0",), (between(0x31, 0x39), *repeat(_DIGIT, 0, MAX_DIGITS - 1))
)
NUMBER = (
    _INTEGER
    + either((), (b".", *repeat(_DIGIT, 1, MAX_DIGITS)))
    + either((), (frozenset(b"eE"), *either((), (frozenset(b"+-"),)), *repeat(_DIGIT, 1, 2)))
)
LARGEST = Fraction(int(sys.float_info.max))


def exact(number: float) -> Fraction:
    """The decimal that was written."""
    return Fraction(repr(number))


def lower_bound(number: float, exclusive: bool) -> Fraction:
    """The least value that passes, whether it is read exactly or as a double."""
    if abs(number) >= LARGEST:
        return LARGEST * (2 if number > 0 else -1)
    edge = math.nextafter(number, math.inf) if exclusive else number
    return max(exact(edge), Fraction(edge)) if abs(edge) > 2**53 else exact(edge)


def common_multiple(first: Fraction, second: Fraction) -> Fraction:
    numerator = math.lcm(first.numerator, second.numerator)
    return Fraction(numerator, math.gcd(first.denominator, second.denominator))


@lru_cache(256)
def number_rule(low: Fraction, high: Fraction, step: Fraction | None, tidy: bool = False) -> Rule:
    """Written without an exponent. If `tidy`, each has one spelling: no fraction ends in 0."""
    if low > high or (step is None and low == -LARGEST and high == LARGEST and not tidy):
        return either() if low > high else NUMBER
    positive = _magnitudes(max(low, Fraction(0)), high, step, tidy)
    negative = _magnitudes(max(-high, Fraction(1, 10**400)), -low, step, tidy)
    return either(*positive, (b"-", *either(*negative)))


def _magnitudes(low: Fraction, high: Fraction, step: Fraction | None, tidy: bool) -> list[Rule]:
    if step is not None:
        low = math.ceil(low / step) * step
    if low > high:
        return []
    fewest, longest = len(str(int(low))), len(str(int(high)))
    is_whole = step is not None and step.denominator == 1
    if longest > (_LONGEST_BOUND if step in (None, 1) else MAX_DIGITS):
        is_rounded = step is not None and step.denominator % 5 == 0  # as a double
        usual = _ROUNDED_STEP_DIGITS if is_rounded else MAX_DIGITS
        longest = min(longest, usual if fewest <= usual else fewest + _SPARE_DIGITS)
    needed = 0  # decimals
    while math.ceil(low * 10**needed) > high * 10**needed:
        needed += 1
    options: list[Rule] = []
    for digits in range(fewest, longest + 1):
        places = 0 if is_whole else max(MAX_DIGITS - digits, needed and needed + _SPARE_DIGITS)
        scale = 10**places
        first = max(math.ceil(low * scale), 10 ** (digits - 1) * scale if digits > 1 else 0)
        last = min(math.floor(high * scale), 10**digits * scale - 1)
        modulus = 1 if step is None else (step * scale).numerator
        rest = _DigitsLeft(digits + places, places, first, last, modulus, 0, tidy)
        if rest.shortest < math.inf:
            options.append((rest,))
    return options


class _DigitsLeft(NamedTuple):
    """Digits, the last `places` of them decimals that may be left out where they are 0.

    Read as an integer they lie from `low` to `high`, and with `written` make a multiple of `step`.
    """

    digits: int
    places: int
    low: int
    high: int
    step: int
    written: int  # modulo what matters
    tidy: bool

    @property
    def options(self) -> list[Rule]:
        return _next_digits(self)

    @property
    def shortest(self) -> float:
        return _fewest_bytes(self)

    def blurred(self, horizon: float) -> Expandable:
        return self


@lru_cache(4096)
def _next_digits(left: _DigitsLeft) -> list[Rule]:
    options: list[Rule] = [] if left.shortest else [()]
    if not left.digits:
        return options
    unit = 10 ** (left.digits - 1)
    groups: dict[_DigitsLeft, list[int]] = {}
    for digit in range(10):
        floor = int(left.tidy and not digit and left.digits <= left.places)
        rest = left._replace(
            digits=left.digits - 1,
            places=min(left.places, left.digits),  # over `digits` once the point is written
            low=max(left.low - digit * unit, floor),
            high=min(left.high - digit * unit, unit - 1),
            written=(left.written + digit * unit) % math.lcm(left.step, unit),
        )
        if rest.shortest < math.inf:
            groups.setdefault(rest, []).append(0x30 + digit)
    point: Rule = (b".",) if left.digits == left.places else ()
    return options + [(*point, frozenset(digits), rest) for rest, digits in groups.items()]


@lru_cache(16384)
def _fewest_bytes(left: _DigitsLeft) -> float:
    for omitted in range(min(left.digits, left.places), -1, -1):
        step = math.lcm(left.step, 10**omitted)
        if left.low + (-left.written - left.low) % step <= left.high:
            return left.digits - omitted + (omitted < left.places <= left.digits)
    return math.inf
