"""Stopping a run, saving it, and going on from what was saved."""

import asyncio
import errno
import json
import struct
from hashlib import sha256
from pathlib import Path

import pytest

import rwkv_web
from rwkv_web import FileError, OptionError
from rwkv_web.tuning.training import FLAT_GRADIENT
from tests.support.examples import chat
from tests.tuning.test_data_rows import reply

ROWS = [{"query": question, "response": "Ahoy!"} for question in ("Hello!", "Hi", "Hey")]
OPTIONS = {
    "method": "lora",
    "rank": 1,
    "matrices": ["att.key"],
    "steps": 6,
    "batch": 2,
    "learning_rate": 0.01,
    "held_out": [{"query": "Yo", "response": "Ahoy!"}],
    "held_out_every": 2,
}
# What rwkv-web 0.1.0 saved of the starter model after three steps with those options, and the
# losses of its whole run.
VERSION_1 = (Path(__file__).parent / "saved-run-version-1.bin").read_bytes()
VERSION_1_LOSSES = [7.08027, 7.12473, 6.93358, 6.81166, 6.79854, 6.66440]
# The same for rows with a reply that 0.1.0 learnt in spite of its mark.
MARKED_ROWS = [{"messages": chat("Yo", "Go away.", row["query"], "Ahoy!")} for row in ROWS]
for row in MARKED_ROWS:
    row["messages"][1]["loss"] = False
VERSION_1_MARKED = (Path(__file__).parent / "saved-run-version-1-marked.bin").read_bytes()
HEADER_START = 16


@pytest.fixture
async def engine():
    async with await rwkv_web.load(backend="cpu") as engine:
        yield engine


class StopAtCheck:
    """A signal that is set from the given time that it is looked at."""

    def __init__(self, number):
        self.checks_left = number

    def is_set(self):
        self.checks_left -= 1
        return self.checks_left < 0


async def stopped_after(step_number, engine, options):
    stop = asyncio.Event()

    def on_step(step):
        if step.step == step_number:
            stop.set()

    return await engine.tune(ROWS, signal=stop, on_step=on_step, **options)


@pytest.mark.quick
@pytest.mark.parametrize("method", ["state", "lora"])
async def test_a_stopped_run_goes_on_as_if_it_had_not_been(engine, method):
    options = {"method": method, "steps": 7, "batch": 2, "seed": 5}
    whole = await engine.tune(ROWS, **options)
    first = await stopped_after(3, engine, options)
    assert (first.stopped, first.losses) == ("signal", whole.losses[:3])
    rest = await engine.tune(ROWS, resume=first.saved, **options)
    assert (rest.losses, rest.file) == (whole.losses, whole.file)

    other_seed = await engine.tune(ROWS, **options | {"seed": 6})
    assert other_seed.losses != whole.losses
    with pytest.raises(OptionError, match="other examples"):
        await engine.tune(ROWS[:2], resume=first.saved, **options)


async def test_no_moment_of_stopping_changes_the_result(engine):
    options = OPTIONS | {"steps": 2, "batch": 1, "held_out_every": 1}
    whole = await engine.tune(ROWS, **options)
    stops_in_a_measurement = 0
    for number in range(1000):
        first = await engine.tune(ROWS, signal=StopAtCheck(number), **options)
        if not first.stopped:
            break
        if len(first.held_out_losses) == len(first.losses):
            stops_in_a_measurement += 1
        rest = await engine.tune(ROWS, resume=first.saved, **options)
        assert (rest.held_out_losses, rest.file) == (whole.held_out_losses, whole.file)
    assert stops_in_a_measurement >= 3


@pytest.mark.quick
async def test_a_run_of_the_first_format_goes_on(engine):
    run = await engine.tune(ROWS, resume=VERSION_1, **OPTIONS)
    assert run.losses == pytest.approx(VERSION_1_LOSSES, rel=1e-4)
    assert [step for step, _ in run.held_out_losses] == [0, 2, 4, 6]


async def test_a_run_of_the_second_format_goes_on(engine):
    data = VERSION_1[:8] + struct.pack("<I", 2) + VERSION_1[12:]  # which only added the checksum
    run = await engine.tune(ROWS, resume=data + sha256(data).digest(), **OPTIONS)
    assert run.losses == pytest.approx(VERSION_1_LOSSES, rel=1e-4) and run.advice == []


async def test_a_run_of_the_first_format_goes_on_with_rows_that_are_now_read_differently(engine):
    run = await engine.tune(MARKED_ROWS, resume=VERSION_1_MARKED, **OPTIONS)
    (advice,) = run.advice
    assert (advice.reason, advice.details, run.message) == ("examples-changed", {"step": 3}, None)
    assert len(run.losses) == run.best_step == 6
    # Its start is measured afresh, and it keeps what its first steps had learnt.
    held_out = dict(run.held_out_losses)
    assert held_out[0] == pytest.approx((await engine.evaluate(OPTIONS["held_out"])).loss, 1e-5)
    fresh = await engine.tune(MARKED_ROWS, **OPTIONS | {"steps": 3})
    assert held_out[6] < fresh.held_out_losses[-1][1]

    more = await engine.tune(MARKED_ROWS, resume=run.saved, **OPTIONS | {"steps": 7})
    assert more.losses[:6] == run.losses and more.advice == []


@pytest.mark.parametrize(
    ("rows", "saved"), [(ROWS, VERSION_1), (MARKED_ROWS, VERSION_1_MARKED)], ids=["plain", "marked"]
)
async def test_a_run_of_the_first_format_is_refused_with_other_inputs(engine, rows, saved):
    other_rows = [*rows[:2], {"query": "Hey", "response": "Arr!"}]
    pairs = [{"prompt": "Hi", "chosen": "Ahoy!", "rejected": "Hello!"}]
    for examples, changes in [
        (other_rows, {}),
        (pairs, {"held_out": None}),
        (rows, {"held_out": ROWS}),
        (rows, {"seed": 1}),
        (rows, {"rank": 2}),
        (rows, {"matrices": ["att.value"]}),
    ]:
        with pytest.raises(OptionError, match="another model, other examples"):
            await engine.tune(examples, resume=saved, **OPTIONS | changes)
    async with await rwkv_web.load(backend="cpu", quant="nf4") as other_model:
        with pytest.raises(OptionError, match="another model, other examples"):
            await other_model.tune(rows, resume=saved, **OPTIONS)


@pytest.mark.parametrize(
    "row_of",
    [
        lambda question: {
            "prompt": chat("Yo", "Go away.", question),
            "completion": [reply("Ahoy!")],
        },
        lambda question: {
            "Messages": chat("Yo", "Go away.", question, "Ahoy!"),
            "loss_scale": "last_round",
        },
        lambda question: {
            "messages": [*chat("Yo", "Go away.", question), reply("Ahoy!", reasoning="Hm")]
        },
    ],
    ids=["TRL's prompt", "last round", "thought"],
)
async def test_the_first_release_read_these_rows_as_it_did_the_marked_ones(engine, row_of):
    rows = [row_of(row["query"]) for row in ROWS]
    run = await engine.tune(rows, resume=VERSION_1_MARKED, **OPTIONS | {"steps": 4})
    assert [advice.reason for advice in run.advice] == ["examples-changed"]


async def test_a_resumed_run_that_worked_is_not_called_ineffective(engine):
    """By its end, its gradients are as small beside its first loss as those of a useless state."""
    steps = []
    first = await engine.tune(ROWS[:1], steps=150, on_step=steps.append)
    rest = await engine.tune(ROWS[:1], steps=152, resume=first.saved, on_step=steps.append)
    assert max(step.gradient_norm for step in steps[-2:]) < FLAT_GRADIENT * first.losses[0]
    assert rest.losses[-1] < 0.1 and rest.advice == []


def body_start(saved):
    (header_length,) = struct.unpack_from("<I", saved, HEADER_START - 4)
    return HEADER_START + header_length


def with_header(saved, **changes):
    header = json.loads(saved[HEADER_START : body_start(saved)]) | changes
    text = json.dumps(header).encode()
    return (
        saved[: HEADER_START - 4] + struct.pack("<I", len(text)) + text + saved[body_start(saved) :]
    )


async def test_a_damaged_run_is_refused(engine):
    saved = (await stopped_after(3, engine, OPTIONS)).saved
    one_bit_flipped = bytearray(saved)
    one_bit_flipped[body_start(saved) + 100] ^= 1
    damaged = [one_bit_flipped, with_header(saved, identity="0"), with_header(saved, losses=[1])]
    for whole in (saved, VERSION_1):
        damaged += [
            whole[:-4],
            whole[:30],
            whole[: body_start(whole)].ljust(len(whole), b"\0"),
            with_header(whole, losses=None),
            with_header(whole, losses=["NaN", 1, 1]),
            with_header(whole, held_out_losses=[[2, 1.0]]),
            with_header(whole, held_out_losses=[[0, 1.0], [9, 1.0]]),
            with_header(whole, held_out_losses=[7]),
        ]
    for data in damaged:
        with pytest.raises(FileError, match="cut off or damaged") as refusal:
            await engine.tune(ROWS, resume=data, **OPTIONS)
        assert refusal.value.reason == "damaged"


async def test_a_run_that_cannot_be_saved_still_gives_its_result(engine):
    def save(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    run = await engine.tune(ROWS, on_save=save, save_every=0, **OPTIONS)
    assert run.best_step == 6
    assert "could not be saved" in run.warnings[-1]
