"""One request holds up no other, and takes bounded memory. bench/port has the times."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest

import rwkv_web
from rwkv_web import OptionError, cooperative
from rwkv_web.runtime import slots
from rwkv_web.serving.generation.deltas import MAX_UNREAD
from rwkv_web.serving.requests import limits
from rwkv_web.text.grammar import budget
from rwkv_web.text.tokenizers import world_tokenizer
from tests.serving.fakes import function_tool, serve, user

ENDLESS = {"prompt": "a", "max_tokens": 10**6, "logit_bias": {97: 100}}
ONE_TOKEN = {"messages": [user("Hello")], "max_tokens": 1}


@pytest.fixture
async def engine():
    async with await rwkv_web.load(backend="cpu") as engine:
        yield engine


@pytest.fixture
def steps(engine, monkeypatch):
    """The number of tokens in each step from now on."""
    backend = engine.loaded.runner.backend
    sizes, step = [], backend.step

    async def counting(each):
        sizes.append(len(each.tokens))
        return await step(each)

    monkeypatch.setattr(backend, "step", counting)
    return sizes


@pytest.fixture
def shortest_slices(monkeypatch):
    """Long work pauses wherever it can, however fast the machine is."""
    monkeypatch.setattr(cooperative, "SLICE_SECONDS", 0)
    monkeypatch.setattr(cooperative, "FIRST_SLICE_SECONDS", 0)
    monkeypatch.setattr(cooperative, "SHORT_SLICES", 20)


@asynccontextmanager
async def in_background(*calls):
    """Runs the calls, none of which may have ended by the end of the block."""
    tasks = [asyncio.create_task(call) for call in calls]
    try:
        await asyncio.sleep(0)
        yield
        assert not any(task.done() for task in tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


async def passes(count):
    for _ in range(count):
        await asyncio.sleep(0)


async def until_steps(steps, count):
    while len(steps) < count:
        await asyncio.sleep(0)


def with_patterns(*patterns):
    properties = {str(n): {"pattern": pattern} for n, pattern in enumerate(patterns)}
    schema = json.dumps({"properties": properties})
    return ONE_TOKEN | {"response_format": {"type": "json_object", "schema": schema}}


@pytest.mark.parametrize(
    "requests",
    [[ENDLESS | {"n": 16}], [ENDLESS] * 20, [ENDLESS | {"n": 128}] * 9, [{"prompt": "ab" * 9999}]],
    ids=["n of 16", "20 requests", "9 with n of 128", "a long prompt"],
)
async def test_a_short_request_takes_a_few_steps_under_any_load(engine, steps, requests):
    async with in_background(*(engine.completions.create(**each) for each in requests)):
        await until_steps(steps, 30)
        await engine.chat.completions.create(**ONE_TOKEN)
        assert len(steps) < 30 + 10
        assert engine.loaded.runner.open_sequences <= slots.MAX_OPEN + len(requests)


async def test_choices_that_give_up_their_slots_write_the_same_text(engine):
    request = {"prompt": "User:", "n": 16, "seed": 1, "max_tokens": 20, "logit_bias": {0: -100}}
    together = await asyncio.gather(*(engine.completions.create(**request) for _ in range(2)))
    alone = await engine.completions.create(**request)
    assert [reply.choices for reply in together] == [alone.choices] * 2


async def test_a_reply_gets_steps_of_its_own_beside_a_long_prompt(engine, steps):
    async with in_background(engine.completions.create(prompt="ab" * 99_999)):
        await until_steps(steps, 1)
        await engine.completions.create(**ENDLESS | {"max_tokens": 60})
    assert steps.count(1) >= 29  # at least one after each of the prompt's


@pytest.mark.parametrize("options", [{"n": 16}, {"prompt": ["a"] * 4, "n": 2}])
async def test_choices_wait_for_their_reader(options):
    service = serve([97] * 100_000)
    async with await service.completions.create(**ENDLESS | options, stream=True) as stream:
        await anext(stream)
        await passes(1000)
        paused_at = len(service.runner.tokens_read)
        await passes(100)
        assert len(service.runner.tokens_read) == paused_at < 6 * MAX_UNREAD
        for _ in range(10 * MAX_UNREAD):
            await anext(stream)
    assert service.runner.open_sequences == 0


@pytest.mark.usefixtures("shortest_slices")
@pytest.mark.parametrize(
    "costly",
    [
        with_patterns(*(f"^.{{1,{most}}}$" for most in range(1300, 1600))),
        ONE_TOKEN | {"tools": [function_tool(f"tool_{n}") for n in range(100)]},
        {"messages": [user("word " * 380_000)]},
    ],
    ids=["schema", "tools", "text"],
)
async def test_a_short_request_passes_long_work_on_the_host(costly):
    service = serve(tokenizer=world_tokenizer())
    async with in_background(service.chat.completions.create(**costly)):
        await service.chat.completions.create(**ONE_TOKEN)
        assert len(service.runner.tokens_read) < 10


@pytest.mark.usefixtures("shortest_slices")
async def test_an_interrupt_reaches_a_request_whose_grammar_is_being_compiled():
    service = serve()
    compiling = asyncio.create_task(service.chat.completions.create(**with_patterns("^abc$")))
    await passes(3)
    service.interrupt()
    assert (await compiling).choices[0].finish_reason == "abort"


@pytest.mark.usefixtures("shortest_slices")
async def test_long_work_goes_one_at_a_time_and_stops_when_it_is_cancelled():
    done = {"first": 0, "second": 0}

    def endless(name):
        while True:
            done[name] += 1
            yield

    queue = cooperative.WorkQueue()
    first, second = (asyncio.create_task(queue.run(endless(name))) for name in done)
    await passes(300)
    assert done["first"] > 100 and done["second"] == 1 + cooperative.SHORT_SLICES
    first.cancel()
    stopped_at = done["first"]
    await passes(300)
    assert done["first"] == stopped_at and done["second"] > 100
    second.cancel()


async def test_a_requests_schemas_share_one_budget_whatever_is_cached(monkeypatch):
    monkeypatch.setattr(budget, "MAX_WORK", 60_000)
    patterns = [f"^.{{1,{most}}}$" for most in range(100, 120)]
    create = serve().chat.completions.create
    for pattern in patterns:
        await create(**with_patterns(*[pattern] * 20))  # one that recurs is paid for once
    tools = [
        function_tool(f"tool_{n}", parameters={"properties": {"text": {"pattern": pattern}}})
        for n, pattern in enumerate(patterns)
    ]
    for request in (with_patterns(*patterns), ONE_TOKEN | {"tools": tools}):
        with pytest.raises(OptionError, match="over 60,000 operations to compile"):
            await create(**request)


async def test_compiling_has_a_time_limit_too(monkeypatch):
    monkeypatch.setattr(budget, "MAX_SECONDS", 1e-9)
    with pytest.raises(OptionError, match="seconds to compile"):
        await serve().chat.completions.create(**with_patterns("^a$"))


@pytest.mark.full
async def test_300_long_patterns_are_refused():
    request = with_patterns(*(f"^.{{1,{most}}}$" for most in range(1300, 1600)))
    with pytest.raises(OptionError, match="to compile, the limit"):
        await serve().chat.completions.create(**request)


async def test_a_reply_holds_only_so_many_log_probabilities(engine, monkeypatch):
    monkeypatch.setattr(limits, "MAX_HELD_LOGPROBS", 900)
    create = engine.completions.create
    with pytest.raises(OptionError, match="Stream the reply"):
        await create(**ENDLESS, logprobs=20)
    stream = await create(**ENDLESS | {"max_tokens": 50}, logprobs=20, stream=True)
    assert len([chunk async for chunk in stream]) > 50

    echo = {"prompt": "ab" * 225, "echo": True, "logprobs": 1, "max_tokens": 0}
    scores = (await create(**echo)).choices[0].logprobs
    assert ("".join(scores.tokens), scores.text_offset) == (echo["prompt"], list(range(450)))
    with pytest.raises(OptionError, match="Score less"):
        await create(**echo, n=2, stream=True)
    with pytest.raises(OptionError, match="text of echo"):
        await create(prompt="a" * 20_000, echo=True, n=128)
