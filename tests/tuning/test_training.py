"""Whole runs: their losses beside PyTorch's, their results elsewhere, and runs that go wrong."""

import asyncio
import io
import json
import math

import numpy as np
import pytest
import torch

import rwkv_web
from rwkv_web import OptionError, RwkvError
from rwkv_web.loaded.loading import STARTER
from rwkv_web.models.hooks import Hook
from tests.support import autograd
from tests.support.adapters import merged, random_shifts, random_state
from tests.support.cases import CASES_DIR
from tests.support.gradients import Example
from tests.support.oracle import OfficialModel, official_logits, relative_error
from tests.support.running import some_tokens
from tests.support.samples import ROOT, starter_weights
from tests.support.weights import random_weights, save_pth

# The gradients on WebGPU have tests of their own, and the loop is the same on both back ends.
BACKENDS = pytest.mark.parametrize(
    "backend", ["cpu", pytest.param("webgpu", marks=pytest.mark.full)]
)
ROWS = [{"tokens": some_tokens(count, seed=count)} for count in (5, 23, 12)]
REPLY = "Ahoy! Welcome aboard."
GREETINGS = [{"query": text, "response": REPLY} for text in ("Hello!", "Hi", "Hey there.", "hello")]
REFERENCE_CASES = json.loads((CASES_DIR / "tuning-cases.json").read_text()) if CASES_DIR else []
PROSE_MODELS = [CASES_DIR / "pth/tiny-v5.2.pth"] if CASES_DIR else []


def tensors_in(file):
    return {name: x.numpy() for name, x in torch.load(io.BytesIO(file), weights_only=True).items()}


async def loaded(folder, version="7", backend="cpu", **options):
    file = save_pth(random_weights(version), folder / "model.pth", "f32")
    return await rwkv_web.load(file, backend=backend, tokenizer="bytes", **options)


@pytest.fixture
async def engine(tmp_path):
    async with await loaded(tmp_path) as engine:
        yield engine


@BACKENDS
@pytest.mark.parametrize("case", REFERENCE_CASES, ids=lambda case: case["name"])
async def test_the_losses_of_another_trainer(case, backend):
    rows = [{"tokens": tokens} for tokens in case["examples"]]
    rate = case["learning_rate"]
    plain = {"learning_rate": rate, "final_learning_rate": rate, "warmup": 0, "clip": 0}
    async with await rwkv_web.load(CASES_DIR / case["model"], backend=backend) as engine:
        run = await engine.tune(rows, steps=len(case["losses"]), batch=len(rows), **plain)
    got, expected = np.array(run.losses), np.array(case["losses"])
    assert relative_error(got[0] - got, expected[0] - expected) < 1e-3
    assert got[0] == pytest.approx(expected[0], rel=1e-5)


@pytest.mark.parametrize(
    "version", [*(pytest.param(each, marks=pytest.mark.full) for each in ("5.2", "6")), "7"]
)
async def test_warm_up_decay_and_clipping_are_pytorchs(version, tmp_path):
    steps = []
    options = {"steps": 6, "batch": 3, "warmup": 2, "clip": 0.2, "learning_rate": 0.05}
    async with await loaded(tmp_path, version) as engine:
        run = await engine.tune(ROWS, on_step=steps.append, **options)

    weights = autograd.tensors_of(random_weights(version))
    leaves = {name: torch.zeros(x.shape).double() for name, x in random_state().items()}
    adam = torch.optim.Adam([x.requires_grad_() for x in leaves.values()], betas=(0.9, 0.99))
    examples = [Example.whole(row["tokens"]) for row in ROWS]
    falling = [0.005 + 0.045 * (1 + math.cos(math.pi * n / 3)) / 2 for n in range(4)]
    for step, rate in zip(steps, [0.025, 0.05, *falling], strict=True):
        adam.zero_grad()
        loss = sum(autograd.loss_of(weights | leaves, each, 16) for each in examples) / 37
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(leaves.values(), 0.2)
        adam.param_groups[0]["lr"] = rate
        adam.step()
        assert (step.loss, step.gradient_norm) == pytest.approx((loss.item(), norm.item()), 1e-3)
    assert steps[0].gradient_norm > 0.2 and run.losses == [step.loss for step in steps]
    for name, got in tensors_in(run.file).items():
        assert relative_error(got, leaves[name].detach()) < 2e-3


async def test_the_official_package_gives_the_new_reply_from_the_state_file():
    async with await rwkv_web.load(STARTER, backend="cpu") as engine:
        run = await engine.tune(GREETINGS)
        state = await engine.load_state(run.file)
        messages = [{"role": "user", "content": "Hello!"}]
        reply = await engine.chat.completions.create(messages=messages, state=state)
    assert reply.choices[0].message.content == REPLY

    model = OfficialModel(starter_weights())
    state = model.tuned_state(list(tensors_in(run.file).values()))
    tokens = b"User: Hello!\n\nAssistant:"
    text = b""
    while not text.endswith(b"User:") and len(text) < 60:
        logits, state = model.forward(tokens, state)
        tokens = bytes([logits[-1].argmax()])
        text += tokens
    assert text.decode() == f" {REPLY}\n\nUser:"


@pytest.mark.parametrize("version", ["6", "7"])
async def test_a_lora_merges_as_the_trainers_do_into_what_was_trained(version, tmp_path):
    options = {"method": "lora", "rank": 2, "alpha": 6, "learning_rate": 0.01, "warmup": 0}
    async with await loaded(tmp_path, version) as engine:
        run = await engine.tune(ROWS, steps=8, held_out=ROWS, **options)
        await engine.set_lora([{"source": run.file}])
        after, logits = await engine.evaluate(ROWS), await engine.logits([1, 2, 3], all=True)
    assert after.loss == pytest.approx(run.held_out_losses[-1][1], rel=1e-4)
    assert after.loss < run.losses[0] - 1
    file = tensors_in(run.file)
    stems = [name.removesuffix("lora_A") for name in file if name.endswith("lora_A")]
    pairs = {f"{stem}weight": (file[f"{stem}lora_A"], file[f"{stem}lora_B"]) for stem in stems}
    expected = official_logits(merged(random_weights(version), pairs, 6), [1, 2, 3])
    assert relative_error(logits, expected) < 1e-4


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (STARTER, "state"),
        pytest.param(STARTER, "lora", marks=pytest.mark.full),
        *(pytest.param(path, "lora", marks=pytest.mark.full) for path in PROSE_MODELS),
    ],
    ids=lambda each: getattr(each, "stem", each),
)
async def test_prose_that_was_held_out_gets_likelier(model, method):
    text = " ".join((ROOT / "LICENSE").read_text().split()).encode()
    async with await rwkv_web.load(model, backend="cpu") as engine:
        run = await engine.tune(text, method=method, max_length=64, steps=30, held_out=True)
    losses = dict(run.held_out_losses)
    assert losses[run.best_step] == min(losses.values()) < losses[0] - 0.1 and not run.message


@pytest.mark.quick
@pytest.mark.parametrize(
    "options",
    [
        {"held_out": [{"tokens": [1, 3]}], "learning_rate": 0.02, "held_out_every": 100},
        {"learning_rate": 30, "steps": 2, "warmup": 0},
    ],
    ids=["held out", "on its own examples"],
)
async def test_a_run_that_only_got_worse_gives_back_its_start(options, engine):
    rows = [{"tokens": [1, 2]}] if "held_out" in options else ROWS
    before = await engine.logits([1, 2])
    run = await engine.tune(rows, method="lora", **options)
    assert (run.best_step, run.stopped) == (0, None)
    assert "better as it was" in run.message
    await engine.set_lora([{"source": run.file}])
    np.testing.assert_allclose(await engine.logits([1, 2]), before, atol=1e-5)


async def test_a_result_brings_the_chat_format_that_it_was_trained_in():
    async with await rwkv_web.load(backend="cpu") as engine:
        run = await engine.tune(GREETINGS, steps=2, template="flower")
        await engine.set_state(run.file)
        assert engine.info.defaults["template"] == "flower"


async def test_a_state_that_can_change_nothing_is_reported(tmp_path):
    weights = random_weights("7")
    faint = {name: x * 1e-6 for name, x in weights.items() if name.endswith("att.output.weight")}
    file = save_pth(weights | faint, tmp_path / "model.pth", "f32")
    async with await rwkv_web.load(file, backend="cpu", tokenizer="bytes") as engine:
        run = await engine.tune(ROWS, steps=2, held_out=[{"tokens": [1] * 9}], max_length=8)
    assert "Give lora" in run.message and "Of those held out, 1 of 1" in run.warnings[-1]


async def test_a_run_from_a_state_with_shifts_keeps_them(tmp_path):
    start = save_pth(random_state() | random_shifts(), tmp_path / "start.pth", "f32")
    async with await loaded(tmp_path, state=start) as engine:
        before = await engine.evaluate(ROWS)
        run = await engine.tune(ROWS, steps=3, learning_rate=0.01, held_out=ROWS)
        after = await engine.evaluate(ROWS, state=run.file)
    losses = dict(run.held_out_losses)
    assert (before.loss, after.loss) == pytest.approx((losses[0], losses[run.best_step]), 1e-5)


@BACKENDS
async def test_a_loss_that_is_not_finite_keeps_the_last_good_result(backend, tmp_path):
    async with await loaded(tmp_path, backend=backend) as engine:
        before = await engine.logits([1, 2])
        run = await engine.tune(ROWS, method="lora", steps=9, learning_rate=1e25, warmup=0)
        np.testing.assert_array_equal(await engine.logits([1, 2]), before)
        await engine.set_lora([{"source": run.file}])
        assert np.isfinite(await engine.logits([1, 2])).all()
    assert run.stopped == "not-finite" and "lower `learning_rate`" in run.message
    assert np.isfinite(run.losses).all() and run.best_step < len(run.losses) < 9


@pytest.mark.parametrize("ended_by", ["a change of the model", "cancelling"])
async def test_other_calls_are_answered_until_a_run_is_ended(ended_by, engine):
    before = await engine.logits([1, 2])
    info = engine.info
    has_begun = asyncio.Event()
    task = asyncio.create_task(engine.tune(ROWS, steps=10**6, on_step=lambda _: has_begun.set()))
    await has_begun.wait()
    np.testing.assert_array_equal(await engine.logits([1, 2]), before)

    if ended_by == "cancelling":
        task.cancel()
        expected = asyncio.CancelledError
    else:
        await engine.set_hooks([])
        expected = RwkvError
    with pytest.raises(expected):
        await task
    np.testing.assert_array_equal(await engine.logits([1, 2]), before)
    assert engine.info == info


async def test_the_estimate_follows_the_options(engine):
    estimate = await engine.estimate_tuning(ROWS * 10, steps=10**6, batch=5, held_out=True)
    assert estimate.seconds >= 10**6 * estimate.step_seconds > 0
    counts = estimate.examples, estimate.held_out, estimate.batch, estimate.parameters
    assert counts == (27, 3, 5, 2 * 4 * 16 * 16)
    assert estimate.memory_bytes == engine.info.weight_bytes + estimate.extra_bytes


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"method": "full"}, "method must be"),
        ({"rank": 4}, "belongs to a LoRA"),
        ({"method": "lora", "matrices": ["att.gate"]}, "no matrix 'att.gate'"),
        ({"steps": 0}, "steps must be"),
        ({"learning_rate": float("nan")}, "learning_rate must be"),
        ({"learningrate": 1}, "Did you mean learning_rate"),
        ({"on_step": 1}, "a function"),
        ({"signal": True}, "Event"),
        ({"held_out": 1}, "held_out must be"),
        ({"max_length": 10**6}, "max_length must be"),
    ],
)
async def test_a_wrong_option_is_refused_before_the_examples_are_read(engine, options, words):
    with pytest.raises(OptionError, match=words):
        await engine.tune("no such file.jsonl", **options)


@pytest.mark.parametrize("version", ["4", "7a", "hooked"])
async def test_what_cannot_be_tuned_says_why(version, tmp_path):
    hooks = [Hook("hidden", lambda values: None)] if version == "hooked" else []
    async with await loaded(tmp_path, version.replace("hooked", "7"), hooks=hooks) as engine:
        with pytest.raises(OptionError, match="cannot be tuned: "):
            await engine.tune("no such file.jsonl")
