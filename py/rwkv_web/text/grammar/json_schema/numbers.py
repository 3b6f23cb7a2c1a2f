"""Rules for numbers that lie within bounds and are multiples of a step, digit by digit."""

import math
import sys
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from rwkv_web.text.grammar.rules import Nonterminal, Rule, either, optional, repeat

MAX_DIGITS = 15  # every such number survives a round trip through a double
LARGEST = Fraction(int(sys.float_info.max))

_SMALLEST = Fraction(1, 10**400)  # above 0, and below every positive double
_EXACT_INTEGERS = 2**53  # a double holds every integer up to this
_INT64_DIGITS = 20
_ROUNDED_STEP_DIGITS = 6  # past these, Pydantic refuses some true multiples of 0.01
_SPARE_DIGITS = 4  # allowed past the fewest that the bounds call for

_DIGIT = (frozenset(b"0123456789"),)
_NATURAL = either((b"0",), (frozenset(b"123456789"), *repeat(_DIGIT, 0, MAX_DIGITS - 1)))
_FRACTION = (b".", *repeat(_DIGIT, 1, MAX_DIGITS))
_EXPONENT = (frozenset(b"eE"), *optional((frozenset(b"+-"),)), *repeat(_DIGIT, 1, 2))
NUMBER = optional((b"-",)) + _NATURAL + optional(_FRACTION) + optional(_EXPONENT)


def exact(number: float) -> Fraction:
    """The decimal that was written, not the double nearest to it."""
    return Fraction(repr(number))


def lower_bound(number: float, exclusive: bool) -> Fraction:
    """The least value that passes this bound, whether it is read exactly or as a double."""
    if number >= LARGEST:
        return 2 * LARGEST  # above every upper bound
    if number <= -LARGEST:
        return -LARGEST
    edge = math.nextafter(number, math.inf) if exclusive else number
    if abs(edge) > _EXACT_INTEGERS:
        return max(exact(edge), Fraction(edge))
    return exact(edge)


def common_multiple(first: Fraction, second: Fraction) -> Fraction:
    """The least common multiple of two fractions."""
    numerator = math.lcm(first.numerator, second.numerator)
    return Fraction(numerator, math.gcd(first.denominator, second.denominator))


@lru_cache(256)
def number_rule(
    low: Fraction, high: Fraction, step: Fraction | None, canonical: bool = False
) -> Rule:
    """The rule for multiples of `step` from `low` to `high`.

    Only an unconstrained number may have an exponent. If `canonical`, each value has one spelling:
    no fraction ends in 0.
    """
    if low > high:
        return either()
    if step is None and low == -LARGEST and high == LARGEST and not canonical:
        return NUMBER
    positive = _unsigned(max(low, Fraction(0)), high, step, canonical)
    negative = _unsigned(max(-high, _SMALLEST), -low, step, canonical)
    return either(*positive, (b"-", *either(*negative)))


def _unsigned(low: Fraction, high: Fraction, step: Fraction | None, canonical: bool) -> list[Rule]:
    """Rules for numbers with no sign: one for each count of digits before the point."""
    if step is not None:
        low = math.ceil(low / step) * step
    if low > high:
        return []
    needed_places = 0
    while math.ceil(low * 10**needed_places) > high * 10**needed_places:
        needed_places += 1
    least_places = needed_places + _SPARE_DIGITS if needed_places else 0
    is_whole = step is not None and step.denominator == 1

    options: list[Rule] = []
    for digits in _whole_digit_counts(low, high, step):
        places = 0 if is_whole else max(MAX_DIGITS - digits, least_places)
        scale = 10**places
        smallest = 10 ** (digits - 1) if digits > 1 else 0  # with no leading zero
        number = _RestOfNumber(
            digits=digits + places,
            places=places,
            low=max(math.ceil(low * scale), smallest * scale),
            high=min(math.floor(high * scale), 10**digits * scale - 1),
            step=1 if step is None else (step * scale).numerator,
            written=0,
            canonical=canonical,
        )
        if number.shortest < math.inf:
            options.append((number,))
    return options


def _whole_digit_counts(low: Fraction, high: Fraction, step: Fraction | None) -> range:
    """How many digits may come before the point. A far upper bound counts as none."""
    fewest = len(str(int(low)))
    most = len(str(int(high)))
    if most > (_INT64_DIGITS if step in (None, 1) else MAX_DIGITS):
        step_is_rounded = step is not None and step.denominator % 5 == 0  # as a double
        usual = _ROUNDED_STEP_DIGITS if step_is_rounded else MAX_DIGITS
        most = min(most, usual if fewest <= usual else fewest + _SPARE_DIGITS)
    return range(fewest, most + 1)


class _RestOfNumber(NamedTuple):
    """A nonterminal for the last `digits` digits of a number, which are read as one integer.

    That integer lies from `low` to `high`, and added to `written` is a multiple of `step`. Zeros
    at the end of the decimal places may be left out, and the point with them.
    """

    digits: int
    places: int  # how many come after the point; more than `digits` once the point is written
    low: int
    high: int
    step: int
    written: int  # the value of the digits so far, modulo what can still matter
    canonical: bool

    @property
    def options(self) -> list[Rule]:
        return _next_digits(self)

    @property
    def shortest(self) -> float:
        return _fewest_bytes(self)

    def relaxed(self, horizon: float) -> Nonterminal:
        return self


@lru_cache(4096)
def _next_digits(number: _RestOfNumber) -> list[Rule]:
    """The options of a number: its end, and each digit that leaves a way to finish it."""
    options: list[Rule] = [()] if number.shortest == 0 else []
    if number.digits == 0:
        return options
    unit = 10 ** (number.digits - 1)
    is_decimal_place = number.digits <= number.places
    digits_before: dict[_RestOfNumber, list[int]] = {}
    for digit in range(10):
        # In a canonical fraction, a 0 needs some other digit after it.
        least = 1 if number.canonical and is_decimal_place and digit == 0 else 0
        rest = number._replace(
            digits=number.digits - 1,
            places=min(number.places, number.digits),
            low=max(number.low - digit * unit, least),
            high=min(number.high - digit * unit, unit - 1),
            written=(number.written + digit * unit) % math.lcm(number.step, unit),
        )
        if rest.shortest < math.inf:
            digits_before.setdefault(rest, []).append(ord("0") + digit)
    point: Rule = (b".",) if number.digits == number.places else ()
    return options + [(*point, frozenset(digits), rest) for rest, digits in digits_before.items()]


@lru_cache(16384)
def _fewest_bytes(number: _RestOfNumber) -> float:
    """The length of the shortest ending, which is the one that leaves out the most zeros."""
    for omitted in reversed(range(min(number.digits, number.places) + 1)):
        step = math.lcm(number.step, 10**omitted)
        lowest = number.low + (-number.written - number.low) % step
        if lowest <= number.high:
            point = 1 if omitted < number.places <= number.digits else 0
            return number.digits - omitted + point
    return math.inf
