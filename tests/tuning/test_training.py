"""Whole runs: their losses beside PyTorch's, their results in other programs, and their ends."""

import asyncio
import io
import json
import math
import time

import numpy as np
import pytest
import torch

import rwkv_web
from rwkv_web import FileError, OptionError, RwkvError
from rwkv_web.engine import STARTER
from rwkv_web.models.hooks import Hook
from tests.support import autograd
from tests.support.adapters import merged, random_shifts, random_state
from tests.support.cases import CASES_DIR
from tests.support.gradients import Example
from tests.support.oracle import OfficialModel, official_logits, relative_error
from tests.support.running import some_tokens
from tests.support.samples import ROOT, starter_weights
from tests.support.weights import random_weights, save_pth

BACKENDS = pytest.mark.parametrize("backend", ["cpu", "webgpu"])
ROWS = [{"tokens": some_tokens(count, seed=count)} for count in (5, 23, 12)]
REPLY = "Ahoy! Welcome aboard."
GREETINGS = [{"query": text, "response": REPLY} for text in ("Hello!", "Hi", "Hey there.", "hello")]
OUTSIDE = json.loads((CASES_DIR / "tuning-cases.json").read_text()) if CASES_DIR else []
OF_PROSE = [CASES_DIR / "pth/tiny-v5.2.pth"] if CASES_DIR else []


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
@pytest.mark.parametrize("case", OUTSIDE, ids=lambda case: case["name"])
async def test_outside_losses(case, backend):
    rows, rate = [{"tokens": tokens} for tokens in case["examples"]], case["learning_rate"]
    plain = {"learning_rate": rate, "final_learning_rate": rate, "warmup": 0, "clip": 0}
    async with await rwkv_web.load(CASES_DIR / case["model"], backend=backend) as engine:
        run = await engine.tune(rows, steps=len(case["losses"]), batch=len(rows), **plain)
    got, expected = np.array(run.losses), np.array(case["losses"])
    assert relative_error(got[0] - got, expected[0] - expected) < 1e-3
    assert got[0] == pytest.approx(expected[0], rel=1e-5)


@pytest.mark.parametrize("version", ["5.2", "6", "7"])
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

    model, text = OfficialModel(starter_weights()), b""
    tokens, state = (
        b"User: Hello!\n\nAssistant:",
        model.tuned_state([*tensors_in(run.file).values()]),
    )
    while not text.endswith(b"User:") and len(text) < 60:
        logits, state = model.forward(tokens, state)
        text += (tokens := bytes([logits[-1].argmax()]))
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
    [(STARTER, "state"), (STARTER, "lora"), *((path, "lora") for path in OF_PROSE)],
    ids=lambda each: getattr(each, "stem", each),
)
async def test_prose_that_was_held_out_gets_likelier(model, method):
    text = " ".join((ROOT / "LICENSE").read_text().split()).encode()
    async with await rwkv_web.load(model, backend="cpu") as engine:
        run = await engine.tune(text, method=method, max_length=64, steps=30, held_out=True)
    losses = dict(run.held_out_losses)
    assert losses[run.best_step] == min(losses.values()) < losses[0] - 0.1 and not run.message


async def test_a_held_out_loss_that_only_rose_is_told_of(engine):
    options = {"method": "lora", "learning_rate": 0.02, "held_out_every": 100}
    run = await engine.tune([{"tokens": [1, 2]}], held_out=[{"tokens": [1, 3]}], **options)
    assert "only rose" in run.message and not run.stopped


async def test_a_state_that_can_change_nothing_is_told_of(tmp_path):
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


@pytest.mark.parametrize("method", ["state", "lora"])
async def test_a_stopped_run_goes_on_as_if_it_had_not_been(engine, method):
    options, stop = {"method": method, "steps": 7, "batch": 2, "seed": 5}, asyncio.Event()
    whole = await engine.tune(ROWS, **options)
    first = await engine.tune(
        ROWS, **options, signal=stop, on_step=lambda step: step.step == 3 and stop.set()
    )
    assert (first.stopped, first.losses) == ("signal", whole.losses[:3])
    rest = await engine.tune(ROWS, **options, resume=first.saved)
    assert (rest.losses, rest.file) == (whole.losses, whole.file)
    assert (await engine.tune(ROWS, **options | {"seed": 6})).losses != whole.losses
    with pytest.raises(OptionError, match="other examples"):
        await engine.tune(ROWS[:2], **options, resume=first.saved)
    with pytest.raises(FileError, match="cut off"):
        await engine.tune(ROWS, **options, resume=first.saved[:-4])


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


async def test_other_calls_are_answered_meanwhile_and_a_change_or_a_cancel_ends_it(engine):
    before, info = await engine.logits([1, 2]), engine.info
    for end, error in [(lambda: engine.set_hooks([]), RwkvError), (None, asyncio.CancelledError)]:
        begun = asyncio.Event()
        task = asyncio.create_task(engine.tune(ROWS, steps=10**6, on_step=lambda _: begun.set()))  # noqa: B023
        await begun.wait()
        np.testing.assert_array_equal(await engine.logits([1, 2]), before)
        await end() if end else task.cancel()
        with pytest.raises(error):
            await task
    np.testing.assert_array_equal(await engine.logits([1, 2]), before)
    assert engine.info == info


async def test_the_estimate_follows_the_options(engine):
    started = time.perf_counter()
    estimate = await engine.estimate_tuning(ROWS * 10, steps=10**6, batch=5, held_out=True)
    assert estimate.seconds > time.perf_counter() - started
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
    hooks = [Hook("hidden", lambda values: None)] * (version == "hooked")
    async with await loaded(tmp_path, version.replace("hooked", "7"), hooks=hooks) as engine:
        with pytest.raises(OptionError, match="cannot be tuned: "):
            await engine.tune("no such file.jsonl")
