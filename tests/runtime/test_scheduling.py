"""Who is in a step, and when it starts. No back end is involved."""

import asyncio

import numpy as np
import pytest

from rwkv_web.runtime import scheduler
from rwkv_web.runtime.batching import LONG_PROMPT_TOKENS, TimeShare, admit, choose_batch
from rwkv_web.runtime.jobs import Job
from rwkv_web.runtime.owners import FIRST_STEPS, TURN_STEPS, Owner
from rwkv_web.runtime.slots import Context

pytestmark = pytest.mark.quick

LOGITS = frozenset(["logits"])


def job(tokens, slot=0, owner=None, **more):
    context = Context(None, owner=owner)
    if slot is not None:
        context.enter_slot(slot)
    return Job(context, np.zeros(tokens, np.uint32), **more)


async def test_replies_go_before_prompts_which_take_what_is_left():
    long, short, reply = job(500), job(20), job(1, wants=LOGITS)
    batch = choose_batch([long, short, reply], max_tokens=32, max_outputs=16)
    assert list(batch.items()) == [(reply, 1), (short, 20), (long, 11)]


async def test_no_step_has_more_outputs_than_fit():
    scored, reply, other = job(40, wants=LOGITS, every_token=True), job(1, wants=LOGITS), job(41)
    assert choose_batch([scored, reply, other], 32, 16) == {reply: 1, scored: 15, other: 16}
    assert choose_batch([job(9, chunk=4)], 32, 16).popitem()[1] == 4


def owner_after(steps):
    owner = Owner()
    for _ in range(steps):
        owner.count_step()
    return owner


def admitted(jobs, slots, expected=()):
    contexts = admit(jobs, [each.context for each in expected], slots)
    return [each for each in jobs if each.context in contexts]


async def test_a_late_sequence_keeps_its_slot_unless_nothing_else_can_run():
    late, seated, first, second = job(1), job(5), job(1, slot=None), job(1, slot=None)
    assert admitted([first, second, seated], 3, expected=[late]) == [first, seated]
    assert admitted([first, second], 2, expected=[late, seated]) == [first, second]


async def test_every_request_gets_a_slot_before_any_gets_a_second():
    greedy, other = owner_after(FIRST_STEPS), owner_after(FIRST_STEPS)
    unseated = job(1, slot=None, owner=greedy)
    seated = [job(1, slot, greedy) for slot in range(4)]
    lone = job(1, slot=None)
    assert admitted([unseated, *seated, lone], 4) == [*seated[:3], lone]
    rivals = [job(1, slot=None, owner=other) for _ in range(4)]
    assert admitted(seated + rivals, 4) == seated[:2] + rivals[:2]


async def test_new_requests_jump_the_queue_into_half_of_the_slots():
    old = [job(1, slot, owner_after(FIRST_STEPS)) for slot in range(4)]
    new = [job(1, slot=None) for _ in range(4)]
    assert admitted(old + new, 4) == old[:2] + new[:2]


async def test_requests_take_equal_turns_when_slots_are_short():
    jobs = [job(1, owner=owner_after(FIRST_STEPS)) for _ in range(3)]
    changes, previous = 0, jobs[:1]
    for _ in range(6 * TURN_STEPS - 3 * FIRST_STEPS):
        (current,) = admitted(jobs, 1)
        current.context.owner.count_step()
        changes += [current] != previous
        previous = [current]
    assert [each.context.owner.steps for each in jobs] == [2 * TURN_STEPS] * 3
    assert changes == 5


async def test_a_prompt_that_is_read_in_parts_does_not_pass_for_short():
    part, short = job(20), job(30)
    part.context.owner.count_prompt(1000)
    assert choose_batch([part, short], 32, 16) == {short: 30, part: 2}


async def test_replies_get_as_much_time_as_a_long_prompt():
    long, short, reply = job(LONG_PROMPT_TOKENS + 1), job(LONG_PROMPT_TOKENS), job(1, wants=LOGITS)
    share = TimeShare()
    steps_of_prompt = []
    for step in range(50):
        allowed = share.allowed([long, short, reply])
        assert short in allowed and reply in allowed
        if long in allowed:
            steps_of_prompt.append(step)
        share.count_step(24 if long in allowed else 1, had_long_prompt=long in allowed)
        assert share.allowed([long]) == [long]
    assert steps_of_prompt == [0, 25]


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
