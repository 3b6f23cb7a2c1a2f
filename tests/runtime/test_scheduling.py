"""Who is in a step, and when it starts. No back end is involved."""

import asyncio

import numpy as np
import pytest

from rwkv_web.runtime import scheduler
from rwkv_web.runtime.jobs import Job, choose_batch
from rwkv_web.runtime.slots import Context

pytestmark = pytest.mark.quick

LOGITS = frozenset(["logits"])


def job(tokens, slot=0, **more):
    context = Context(None)
    if slot is not None:
        context.enter_slot(slot)
    return Job(context, np.zeros(tokens, np.uint32), **more)


async def test_replies_go_before_prompts_which_take_what_is_left():
    long, short, reply = job(500), job(20), job(1, wants=LOGITS)
    batch = choose_batch(
        [long, short, reply], reserved_slots=0, slots=4, max_tokens=32, max_outputs=16
    )
    assert list(batch.items()) == [(reply, 1), (short, 20), (long, 11)]


async def test_no_step_has_more_outputs_than_fit():
    scored, reply, other = job(40, wants=LOGITS, every_token=True), job(1, wants=LOGITS), job(41)
    assert choose_batch([scored, reply, other], 0, 4, 32, 16) == {reply: 1, scored: 15, other: 16}
    assert choose_batch([job(9, chunk=4)], 0, 1, 32, 16).popitem()[1] == 4


async def test_a_late_sequence_keeps_its_slot_unless_nothing_else_can_run():
    seated, first, second = job(5), job(1, slot=None), job(1, slot=None)
    assert choose_batch([first, second, seated], 1, 3, 32, 16).keys() == {first, seated}
    assert choose_batch([first, second], 2, 2, 32, 16).keys() == {first, second}


async def test_a_step_waits_for_those_that_the_last_one_answered(monkeypatch):
    monkeypatch.setattr(scheduler, "WAIT_SHARE_OF_STEP", 1e6)
    sizes, contexts = [], {Context(None) for _ in range(3)}

    async def step():
        sizes.append(len(subject.waiting()))
        for each in subject.waiting():
            each.done.set_result(None)

    async def caller(context, dawdling):
        for _ in range(4):
            subject.submit(each := Job(context, np.zeros(1, np.uint32)))
            await each.done
            for _ in range(dawdling):
                await asyncio.sleep(0)
        subject.stop_expecting(context)

    subject = scheduler.Scheduler(step, contexts)
    await asyncio.gather(*(caller(each, 5 * n) for n, each in enumerate(contexts)))
    assert sizes == [3] * 4
