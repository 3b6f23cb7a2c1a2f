"""Regular expressions, against Python's own."""

import json
import math
import re
from itertools import product
from random import Random

import pytest

from rwkv_web.cooperative import run_to_end
from rwkv_web.text.grammar.budget import Budget
from rwkv_web.text.grammar.positions import shortest, start
from rwkv_web.text.grammar.regex import Matcher, PatternError, text_rule
from tests.support.schemas import accepted_from, accepts, written_from

TEXTS = ["".join(letters) for size in range(5) for letters in product("ab1", repeat=size)]


def random_pattern(random, depth):
    def part():
        if random.random() < 0.1:
            return random.choice("^$")
        if depth and random.random() < 0.4:
            opening = random.choice(["(", "(?:", "(?=", "(?!"])
            atom = f"{opening}{random_pattern(random, depth - 1)})"
        else:
            atom = random.choice(["a", "b", ".", r"\d", r"\D", "[^a]", "[a-b]", r"\x61"])
        return atom + random.choice(["", "", "", "*", "+", "?", "{2}", "{1,2}?", "{2,}"])

    options = range(random.randint(1, 2))
    return "|".join("".join(part() for _ in range(random.randint(0, 3))) for _ in options)


def test_a_pattern_finds_what_python_finds():
    for seed in range(300):
        pattern = random_pattern(Random(seed), 2)
        expected = [text for text in TEXTS if re.search(pattern, text)]
        matcher = Matcher(pattern, Budget().spend)
        assert list(filter(matcher.is_found_in, TEXTS)) == expected, pattern
        position = start(run_to_end(text_rule(Budget(), (pattern,))))
        assert list(filter(accepted_from(position), TEXTS[::8])) == [
            text for text in TEXTS[::8] if text in expected
        ], pattern


def test_patterns_and_lengths_combine_and_leave_no_dead_end():
    for seed in range(40):
        random = Random(seed)
        wanted, unwanted = (f"^({random_pattern(random, 1)})$" for _ in range(2))
        least, most = random.randint(0, 3), random.choice([3, 4, math.inf])
        position = start(run_to_end(text_rule(Budget(), (wanted,), (unwanted,), least, most)))
        expected = [
            text
            for text in TEXTS
            if re.search(wanted, text) and not re.search(unwanted, text)
            if least <= len(text) <= most
        ]
        assert list(filter(accepted_from(position), TEXTS)) == expected
        assert not expected or shortest(position) == len(expected[0])
        for text in written_from(position, 3, budgets=(1, 4, 20)) if position else ():
            assert re.search(wanted, text)
            assert least <= len(text) <= most


@pytest.mark.parametrize(
    ("pattern", "inside", "outside"),
    [
        (r"^[\u4e00-\u9fff]+$", "汉字", "かな"),
        (r"^\p{Lu}\p{Ll}+$", "Élan", "élan"),
        (r"^(?<name>\ud83d\ude00)\u{1F600}$", "😀😀", "😀"),
        (r"(?i)^[^a]é$", "BÉ", "AÉ"),
        (r'^"\\\n\0[\w-.]$', '"\\\n\0-', '"\\n\0-'),
        (r"^[\s\S]*$", "😀\n\xa0", None),
        # Where engines differ, nothing is written that any of them would refuse.
        (r"^\d$", "3", "٣"),
        (r"^\D$", "é", "٣"),
        (r"^\S$", "é", "\xa0"),
        (r"^.$", "é", "\u2028"),
        (r"^.{2}$", "éé", "😀😀"),
    ],
)
def test_characters_are_spelt_as_json(pattern, inside, outside):
    accepted = accepts({"pattern": pattern})
    assert accepted(json.dumps(inside, ensure_ascii=False))
    assert not accepted(json.dumps(outside, ensure_ascii=False))


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("a)", "closes nothing"),
        ("[a", "ends inside"),
        ("a**", "nothing to repeat"),
        ("[b-a]", "out of order"),
        ("a{2,1}", "out of order"),
        ("(?<=a)b", "lookbehind"),
        (r"\bword", "word boundary"),
        (r"\p{Emoji}", "not a category"),
        ("[[:alpha:]]", "engines differ"),
        ("(" * 40, "nested"),
        ("a" * 20_001, "20,000"),
        ("((a{1000}){1000}){1000}", "too many states"),
    ],
    ids=lambda text: text[:20],
)
def test_what_cannot_be_followed_is_named(pattern, cause):
    with pytest.raises(PatternError, match=cause):
        run_to_end(text_rule(Budget(), (pattern,)))
