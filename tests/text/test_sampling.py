"""The sampler, against the definition written out with a full sort."""

from random import Random

import numpy as np
import pytest

from rwkv_web.text.histogram import Histogram
from rwkv_web.text.sampling import DEEPEST, LogitSummary, LogProbabilities, Sampler, Sampling
from tests.support.speculation import FixedMask

SETTINGS = {
    "plain": Sampling(),
    "chat": Sampling(top_p=0.5, presence_penalty=2, frequency_penalty=0.1, penalty_decay=0.9),
    "creative": Sampling(temperature=0.6, top_p=0.7),
    "hot": Sampling(temperature=3, top_p=0.9),
    "cold": Sampling(temperature=0.01),
    "min_p": Sampling(min_p=0.1, temperature=1.5),
    "top_k": Sampling(top_k=12, top_p=0.8, repetition_penalty=1.5, logit_bias={7: 6.0}),
    "wide_k": Sampling(top_k=300, top_p=0.8),
    "all": Sampling(top_p=0.8, min_p=0.05, presence_penalty=-1, logit_bias={3: -100.0, 9: 4.0}),
}


def full(*values):
    return [pytest.param(value, marks=pytest.mark.full) for value in values]


def normal(size, scale, seed=0):
    return np.random.default_rng(seed).normal(0, scale, size).astype(np.float32)


ROWS = {
    "short": normal(200, 2),
    "flat": normal(2000, 0.02),
    "peaked": normal(2000, 4),
    "tied": normal(2000, 1.5).round(),
    "masked": np.where(np.arange(2000) % 3, normal(2000, 2), -np.inf).astype(np.float32),
}


def defined(logits, settings, history=()):
    logits = logits.astype(np.float64)
    for token, bias in settings.logit_bias.items():
        logits[token] += bias
    for token in set(history):
        ages = [age for age, other in enumerate(reversed(history)) if other == token]
        count = sum(settings.penalty_decay**age for age in ages)
        logits[token] *= settings.repetition_penalty ** (-1 if logits[token] > 0 else 1)
        logits[token] -= settings.presence_penalty + settings.frequency_penalty * count
    order = np.argsort(-logits, kind="stable")[: settings.top_k or None]
    mass = np.exp(logits[order] - logits.max())
    mass /= mass.sum()
    kept = order[(mass.cumsum() - mass < settings.top_p) & (mass >= settings.min_p * mass[0])]
    result = np.zeros(len(logits))
    result[kept] = np.exp((logits[kept] - logits.max()) / settings.temperature)
    return result / result.sum()


def sampler_after(settings, history, seed=0):
    sampler = Sampler(settings, Random(seed))
    for token in history:
        sampler.record(token)
    return sampler


def assert_drawn_from(tokens, expected):
    counts = np.bincount(tokens, minlength=len(expected))
    assert not counts[expected == 0].any()
    # Kolmogorov-Smirnov, by id and by rank. A true sampler passes 99,999 times in 100,000.
    for order in (slice(None), np.argsort(-expected, kind="stable")):
        gap = np.abs((counts / len(tokens) - expected)[order].cumsum()).max()
        assert gap < 2.5 / np.sqrt(len(tokens))


@pytest.mark.parametrize("row", ROWS)
@pytest.mark.parametrize("name", SETTINGS)
def test_draws_follow_the_definition(name, row):
    logits = ROWS[row].copy()
    history = [int(logits.argmax()), 5, int(logits.argmax()), 11]
    sampler = sampler_after(SETTINGS[name], history)
    sampler.adjust(logits)
    tokens = [sampler.draw(logits) for _ in range(1000)]
    assert_drawn_from(tokens, defined(ROWS[row], SETTINGS[name], history))


@pytest.mark.parametrize("name", ["plain", "creative", "hot", "min_p"])
def test_a_histogram_is_exact_however_loose_its_bounds(name):
    logits, settings, random = normal(40, 1), SETTINGS[name], Random(0)
    counted = Histogram(logits, bins=4)
    arguments = settings.top_p, settings.max_depth, settings.temperature, random
    tokens = [counted.draw(*arguments) for _ in range(8000)]
    assert_drawn_from(tokens, defined(logits, settings))
    assert set(tokens) == set(np.flatnonzero(defined(logits, settings)))


@pytest.mark.quick
@pytest.mark.parametrize(("top_p", "nucleus"), [(0.4999, {10}), (0.5001, {10, 20})])
def test_the_edge_of_the_nucleus_is_exact(top_p, nucleus):
    logits = np.full(4000, np.log(0.2 / 3998), np.float32)
    logits[[10, 20]] = np.log([0.5, 0.3])
    sampler = Sampler(Sampling(top_p=top_p), Random(0))
    assert {sampler.draw(logits) for _ in range(100)} == nucleus


@pytest.mark.quick
def test_penalties_follow_the_definition():
    settings = Sampling(
        repetition_penalty=2, presence_penalty=0.5, frequency_penalty=1, penalty_decay=0.5
    )
    logits = np.array([4, -4, 1], np.float32)
    sampler_after(settings, [0, 0, 1]).adjust(logits)
    assert logits.tolist() == [4 / 2 - 0.5 - 0.75, -4 * 2 - 0.5 - 1, 1]


@pytest.mark.parametrize(
    "settings", [Sampling(temperature=0), Sampling(top_p=0), Sampling(top_k=1)]
)
def test_greedy(settings):
    assert Sampler(settings, Random()).draw(ROWS["flat"]) == ROWS["flat"].argmax()


@pytest.mark.parametrize("row", ["peaked", "tied", *full("flat", "masked")])
@pytest.mark.parametrize("depth", [0.01, 9, DEEPEST])
@pytest.mark.parametrize("name", SETTINGS)
def test_draws_follow_the_definition_whatever_depth_a_summary_gives(name, depth, row):
    logits, tokens = ROWS[row].copy(), []
    Sampler(SETTINGS[name], Random()).adjust(logits)
    summary, random = LogitSummary(depth, np.exp(logits - logits.max()).sum()), Random(0)
    for _ in range(500):
        tokens.append(Sampler(SETTINGS[name], random).pick(ROWS[row], summary))
    assert_drawn_from(tokens, defined(ROWS[row], SETTINGS[name]))


@pytest.mark.parametrize("row", ["peaked", *full("tied", "flat")])
@pytest.mark.parametrize("share", [0.45, *full(0.9)])  # the allowed ids are listed, or the rest
@pytest.mark.parametrize("name", SETTINGS)
def test_draws_under_a_mask_follow_the_definition_whatever_a_summary_says(name, share, row):
    logits = np.concatenate([ROWS[row], ROWS[row] - 1])
    mask = FixedMask(len(logits), share)
    random, wrong_summary = Random(0), LogitSummary(depth=0.01, mass=1e-3)
    samplers = (Sampler(SETTINGS[name], random, constraint=mask) for _ in range(400))
    tokens = [sampler.pick(logits, wrong_summary) for sampler in samplers]
    assert_drawn_from(tokens, defined(np.where(mask.allowed, logits, -np.inf), SETTINGS[name]))


def test_gumbel_max_gives_rare_tokens_their_due():
    logits, sampler = np.zeros(2048, np.float32), Sampler(Sampling(), Random(0))
    logits[0] = np.log(2047)
    counts = np.bincount([sampler.pick(logits, LogitSummary(DEEPEST, 2)) for _ in range(8188)])
    assert abs(counts[0] - 4094) < 200
    assert 0.85 < counts[1:].var() / 2 < 1.15  # as of a Poisson's counts


def test_rounding_noise_seldom_changes_a_seeded_draw():
    logits = normal(65536, 1)
    noisy = logits + normal(65536, 1e-6, seed=1)

    def draws(row):
        return [Sampler(Sampling(top_p=0.9), Random(seed)).draw(row) for seed in range(300)]

    assert np.count_nonzero(np.not_equal(draws(logits), draws(noisy))) <= 2


def test_log_probabilities():
    logits = ROWS["peaked"]
    expected = np.log(defined(logits, Sampling(top_p=2)))
    top = LogProbabilities(logits).top(5)
    assert [token for token, _ in top] == np.argsort(-logits)[:5].tolist()
    assert [value for _, value in top] == pytest.approx(np.sort(expected)[::-1][:5], abs=1e-5)
