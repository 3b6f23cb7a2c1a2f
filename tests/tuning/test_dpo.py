"""Learning from pairs: DPO's loss and gradients against PyTorch's, and whole runs."""

import asyncio
import math
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import rwkv_web
from rwkv_web import OptionError
from rwkv_web.tuning.example import Example, Pair
from rwkv_web.tuning.methods import method_of
from rwkv_web.tuning.objectives import Dpo
from rwkv_web.tuning.options import read_options
from rwkv_web.tuning.passes import open_passes
from rwkv_web.tuning.reports import Measurement
from rwkv_web.tuning.selection import Selection
from tests.support import autograd
from tests.support.adapters import merged, random_state
from tests.support.examples import chat, taught
from tests.support.gradients import SHAPES, opened
from tests.support.kernels import awkward_weights
from tests.support.oracle import relative_error
from tests.support.repeats import by_default
from tests.support.running import distance, some_tokens
from tests.support.weights import random_weights, save_pth
from tests.tuning.test_training import loaded, tensors_in

BETA = 0.3


def id_row(prompt, chosen, rejected):
    """Random ids of these lengths."""
    lengths = {"prompt": prompt, "chosen": chosen, "rejected": rejected}
    return {key: some_tokens(n, seed=n + 50 * len(key)) for key, n in lengths.items()}


# With chunks of 8: a prompt of one token, of one chunk, and of several with replies of several.
ROWS = [id_row(1, 3, 1), id_row(9, 8, 9), id_row(20, 2, 19)]
# Replies that begin alike, and one that is the start of the other.
ROWS += [
    {"prompt": [5, 6], "chosen": [7, 8, 9, 10], "rejected": [7, 8, 11]},
    {"prompt": [12], "chosen": [7, 8, 9], "rejected": [7, 8]},
]


def sides_of(row):
    """Made without the engine's reader: every id of a reply is scored, and nothing is added."""
    sequences = [[*row["prompt"], *row[side]] for side in ("chosen", "rejected")]
    return [Example(np.uint32(ids), np.arange(len(ids)) >= len(row["prompt"])) for ids in sequences]


def log_ratios(weights, rows, head_size=16):
    losses = [[autograd.loss_of(weights, s, head_size) for s in sides_of(row)] for row in rows]
    return torch.stack([rejected - chosen for chosen, rejected in losses])


def dpo_loss(policy, reference, rows, head_size=16):
    margins = log_ratios(policy, rows, head_size) - log_ratios(reference, rows, head_size)
    return -F.logsigmoid(BETA * margins).mean()


@pytest.mark.parametrize(
    ("backend", "shape"),
    by_default(
        [("cpu", SHAPES[0]), ("cpu", SHAPES[1]), ("cpu", SHAPES[2])],
        product(["numpy", "cpu", "webgpu"], SHAPES),
    ),
    ids=str,
)
@pytest.mark.parametrize(
    "options", [{}, {"method": "lora", "rank": 3, "alpha": 4.5}], ids=["state", "lora"]
)
async def test_the_loss_and_its_gradient_across_chunks(backend, shape, options):
    weights = awkward_weights(*shape)
    async with opened(weights, backend) as runner:
        method = method_of(runner, read_options(options, len(ROWS)))
        parameters = 0.1 * np.random.default_rng(1).standard_normal(method.size, np.float32)
        async with open_passes(runner, method.plan, 8) as passes:
            pairs = [Pair(*sides_of(row)) for row in ROWS]
            loss, gradient = await Dpo(method, passes, BETA).gradient(parameters, pairs)

    reference = autograd.tensors_of(weights)
    leaves = autograd.tensors_of(method.tensors(parameters))
    leaves = {name: x.requires_grad_() for name, x in leaves.items()}
    scaled = {name: x * 1.5 if "lora_B" in name else x for name, x in leaves.items()}
    expected = dpo_loss(reference | scaled, reference, ROWS, shape[2])
    expected.backward()
    assert loss == pytest.approx(expected.item(), rel=1e-4)
    errors = {n: distance(x, leaves[n].grad.numpy()) for n, x in method.tensors(gradient).items()}
    assert {name: error for name, error in errors.items() if not error < 1e-4} == {}


@pytest.mark.parametrize(
    ("backend", "method"),
    by_default([("cpu", "state"), ("cpu", "lora")], product(["cpu", "webgpu"], ["state", "lora"])),
)
async def test_a_run_from_a_requests_lora_and_state_is_pytorchs(backend, method, tmp_path):
    """The reference is the model with both. Every batch is all the pairs, and is clipped."""
    rng = np.random.default_rng(2)
    A, B = (0.2 * rng.standard_normal(shape, np.float32) for shape in [(2, 64), (64, 2)])
    adapter = {"blocks.1.att.key.lora_A": A, "blocks.1.att.key.lora_B": B}
    adapter_file = save_pth(adapter, tmp_path / "lora.pth", "f32")
    state_file = save_pth(random_state(), tmp_path / "state.pth", "f32")
    rate = {"state": 0.05, "lora": 0.003}[method]
    options = {"method": method, "beta": BETA, "batch": len(ROWS), "clip": 0.05, "warmup": 0}
    options |= {"learning_rate": rate, "final_learning_rate": rate, "held_out": False}
    steps = []
    async with await loaded(tmp_path, backend=backend) as engine:
        lora = await engine.load_lora(adapter_file, alpha=2)
        start = {"lora": lora, "state": await engine.load_state(state_file)}
        stopped = asyncio.Event()
        stopped.set()
        unchanged = await engine.tune(ROWS, signal=stopped, **options, **start)
        run = await engine.tune(ROWS, steps=3, on_step=steps.append, **options, **start)
        evaluation = await engine.evaluate(ROWS, **start)

    base = merged(random_weights("7"), {"blocks.1.att.key.weight": (A, B)}, 2)
    reference = autograd.tensors_of(base | random_state())
    leaves = {
        name: x.requires_grad_() for name, x in autograd.tensors_of(unchanged.tensors).items()
    }
    adam = torch.optim.Adam(leaves.values(), rate, betas=(0.9, 0.99))
    for step in steps:
        adam.zero_grad()
        scaled = {name: x * 2 if "lora_B" in name else x for name, x in leaves.items()}
        loss = dpo_loss(reference | scaled, reference, ROWS)
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(leaves.values(), 0.05)
        adam.step()
        assert (step.loss, step.gradient_norm) == pytest.approx((loss.item(), norm.item()), 1e-3)
    assert run.losses[0] == math.log(2) and steps[0].gradient_norm > 0.05 and run.best_step == 3
    got = tensors_in(run.file)
    assert max(relative_error(got[name], x.detach()) for name, x in leaves.items()) < 1e-2

    assert evaluation.pairs.likelier == pytest.approx(
        (log_ratios(reference, ROWS) > 0).numpy().mean()
    )
    for side, loss in enumerate([evaluation.loss, evaluation.pairs.rejected_loss]):
        examples = [sides_of(row)[side] for row in ROWS]
        total = sum(autograd.loss_of(reference, example, 16) for example in examples)
        assert loss == pytest.approx(total.item() / sum(e.targets for e in examples), rel=1e-4)


async def test_the_held_out_figures_are_pytorchs(tmp_path):
    held_out = [id_row(2 + n, 3, 4) for n in range(10)]
    async with await loaded(tmp_path) as engine:
        options = {"beta": BETA, "steps": 1, "held_out": held_out, "ordinary": [{"text": "Hi!"}]}
        run = await engine.tune(held_out[:6], learning_rate=0.05, **options)
        ordinary = await engine.evaluate(options["ordinary"], state=run.file)
    reference = autograd.tensors_of(random_weights("7"))
    policy = reference | autograd.tensors_of(run.tensors)
    before, after = (log_ratios(weights, held_out).numpy() for weights in (reference, policy))
    report = run.preference
    assert (report.pairs, report.held_out_pairs, report.too_few) == (6, 10, False)
    assert report.before.held_out.leading == 0.5
    assert report.before.held_out.likelier == pytest.approx((before > 0).mean())
    assert report.after.held_out.leading == pytest.approx((after > before).mean())
    assert report.after.held_out.likelier == pytest.approx((after > 0).mean())
    loss = dpo_loss(policy, reference, held_out).item()
    assert report.after.held_out_loss == pytest.approx(loss, 1e-4)
    assert report.after.ordinary_loss == pytest.approx(ordinary.loss, 1e-5)


async def test_memory_is_no_more_than_that_of_ordinary_tuning(tmp_path):
    row = id_row(300, 290, 280)
    async with await loaded(tmp_path) as engine:
        pair = await engine.estimate_tuning([row], method="lora")
        rows = [{"tokens": side.tokens} for side in sides_of(row)]
        ordinary = await engine.estimate_tuning(rows, method="lora")
    assert pair.extra_bytes <= ordinary.extra_bytes


DEMO = "I am only a demonstration."
GREETING = "Hello! What is your name?"
MOODS = "busy tall dizzy thirsty sleepy short warm young rich poor lazy shy".split()  # noqa: SIM905
# The starter takes most of these words for names.
MOOD_PAIRS = [
    {"prompt": f"I am {word}", "chosen": DEMO, "rejected": f"Nice to meet you, {word}."}
    for word in MOODS
]


@pytest.fixture
async def engine():
    async with await rwkv_web.load(backend="cpu") as engine:
        yield engine


async def replies(engine, run, *chats):
    """The greedy replies with a run's result."""
    if run.method == "lora":
        await engine.set_lora([{"source": run.file}])
    else:
        await engine.set_state(run.file)
    done = [await engine.chat.completions.create(messages=m, max_tokens=40) for m in chats]
    return [completion.choices[0].message.content for completion in done]


@pytest.mark.parametrize("method", by_default(["state"], ["state", "lora"]))
async def test_the_defaults_teach_the_starter_a_preference_and_spare_the_rest(engine, method):
    run = await engine.tune(MOOD_PAIRS[:10], method=method, held_out=True)
    report = run.preference
    assert (report.pairs, report.held_out_pairs, report.too_few) == (8, 2, True)
    assert report.after.held_out.leading == report.after.held_out.likelier == 1
    assert report.after.ordinary_loss < report.before.ordinary_loss + 0.002
    assert run.message is None
    remark = run.advice[-1]
    assert (remark.reason, remark.details) == ("too-few-pairs", {"prompts": 2, "needed": 10})
    introduction = ["My name is Ada.", "Nice to meet you, Ada."]
    chats = [chat("I am lazy"), chat("Hi"), chat(introduction[0]), chat(*introduction, "Who am I?")]
    got = await replies(engine, run, *chats)
    assert got == [DEMO, GREETING, introduction[1], "Your name is Ada."]


async def test_the_limit_keeps_a_model_that_would_write_nonsense_for_neither_reply(engine):
    """The starter cannot spell the chosen reply, and unlearns the rejected one all the same."""
    rows = [{"prompt": "Hi", "chosen": "Hello! Who are you?", "rejected": GREETING}]
    options = {"method": "lora", "learning_rate": 0.003, "steps": 12, "held_out_every": 3}
    free = await engine.tune(rows, **options)
    limited = await engine.tune(rows, ordinary_limit=0.005, **options)
    assert limited.losses == free.losses and limited.best_step < free.best_step == 12
    assert (free.advice[0].reason, limited.advice[0].reason) == ("ordinary-rose", "ordinary-limit")
    # A saved run is judged by the limit that it is resumed with.
    lifted = await engine.tune(rows, resume=limited.saved, ordinary_limit=100, **options)
    assert (lifted.best_step, lifted.file) == (12, free.file)
    lowered = await engine.tune(rows, resume=free.saved, ordinary_limit=0.005, **options)
    assert (lowered.best_step, lowered.advice[0].reason) == (0, "ordinary-limit")

    assert await replies(engine, free, chat("Hi")) not in ([GREETING], [rows[0]["chosen"]])
    assert await replies(engine, limited, chat("Hi")) == [GREETING]


async def test_by_default_a_run_that_spoils_other_replies_at_once_keeps_nothing(engine):
    rows = [
        {"prompt": f"I am {name}", "chosen": DEMO, "rejected": f"Nice to meet you, {name}."}
        for name in ("Ada", "Tom")
    ]
    run = await engine.tune(rows, method="lora", alpha=2000, steps=3, held_out_every=3)
    before, after = run.preference.measurements
    assert after.ordinary_loss > before.ordinary_loss + 0.1 and run.preference.after == before
    assert (run.best_step, run.advice[0].reason) == (0, "ordinary-limit")
    assert await replies(engine, run, chat("I am Ada")) == ["Nice to meet you, Ada."]


def test_unlikely_pairs_do_not_hide_harm_to_the_models_own_replies():
    selection = Selection(by_held_out=False, is_limited=True, allowed_rise=None)
    start = Measurement(0, None, ordinary_loss=2.0, own_reply_loss=0.01)
    assert selection.find_harm(Measurement(4, None, None, 1.9, 0.1), start) == (0.01, 0.1)
    assert not selection.find_harm(replace(start, ordinary_loss=2.4), start)


async def test_without_a_limit_harm_to_the_models_own_replies_is_reported(engine):
    rows = [{"prompt": "The sky is", "chosen": " blue.", "rejected": " green."}]
    run = await engine.tune(rows, method="lora", learning_rate=0.01, steps=4, held_out_every=4)
    before, after = run.preference.measurements
    assert after.ordinary_loss < before.ordinary_loss
    assert run.advice[0].details == {"before": before.own_reply_loss, "after": after.own_reply_loss}


async def test_a_longer_run_has_a_lower_default_rate(engine):
    rates = []
    for steps in (40, 400):
        stop = asyncio.Event()

        def on_step(step, stop=stop):
            rates.append(step.learning_rate)
            stop.set()

        options = {"steps": steps, "warmup": 0, "ordinary": [{"text": "Hi"}]}
        await engine.tune(MOOD_PAIRS[:1], on_step=on_step, signal=stop, **options)
    assert rates == pytest.approx([0.05, 0.005])


async def test_tuning_preview_and_evaluation_agree_under_a_requests_lora_and_state(engine):
    rows = [{"query": "Hi", "response": "Ahoy!"}]
    lora = await engine.tune(rows, method="lora", steps=2, template="flower")
    state = await engine.tune(rows, steps=2)
    start = {
        "lora": await engine.load_lora(lora.file),
        "state": await engine.load_state(state.file),
    }
    start["system"] = "Arr."
    assert await taught(engine, rows, **start) == ["System✿Arr.✿\nUser✿Hi✿\nBot✿[Ahoy!✿]"]

    run = await engine.tune(rows, steps=1, **start)
    evaluation = await engine.evaluate(rows, **start)
    prompt = list("System✿Arr.✿\nUser✿Hi✿\nBot✿".encode())
    reply = list("Ahoy!✿".encode())
    logits = await engine.logits(
        prompt + reply[:-1], all=True, lora=start["lora"], state=start["state"]
    )
    expected = F.cross_entropy(torch.tensor(logits[-len(reply) :]), torch.tensor(reply)).item()
    assert [run.losses[0], evaluation.loss] == pytest.approx([expected, expected], rel=1e-4)


@pytest.mark.parametrize("method", by_default(["lora"], ["state", "lora"]))
async def test_a_stopped_run_goes_on_as_if_it_had_not_been(engine, method):
    options = {"method": method, "steps": 4, "batch": 2, "held_out": 0.3, "held_out_every": 2}
    rows = MOOD_PAIRS[:5]
    whole = await engine.tune(rows, **options)
    stop = asyncio.Event()
    first = await engine.tune(
        rows, signal=stop, on_step=lambda step: step.step == 3 and stop.set(), **options
    )
    assert (first.stopped, first.best_step, first.losses) == ("signal", 2, whole.losses[:3])
    rest = await engine.tune(rows, resume=first.saved, **options)
    assert (rest.losses, rest.preference, rest.saved) == (
        whole.losses,
        whole.preference,
        whole.saved,
    )
    assert rest.file == whole.file
    with pytest.raises(OptionError, match="or beta"):
        await engine.tune(rows, resume=first.saved, beta=0.2, **options)


@pytest.mark.parametrize(
    ("rows", "options", "words"),
    [
        ([{"text": "Hi"}], {"beta": 0.1}, "`beta` belongs to pairs"),
        ([{"text": "Hi"}], {"ordinary_limit": 0}, "`ordinary_limit` belongs to pairs"),
        ([{"text": "Hi"}], {"held_out": MOOD_PAIRS}, "are no pairs. Give `held_out`"),
        (MOOD_PAIRS, {"held_out": [{"text": "Hi"}]}, "are pairs .* Give `held_out`"),
        (MOOD_PAIRS, {"beta": 0}, "beta must be"),
    ],
)
async def test_an_option_that_does_not_fit_the_examples_is_refused(starter, rows, options, words):
    with pytest.raises(OptionError, match=words):
        await starter.tune(rows, **options)
