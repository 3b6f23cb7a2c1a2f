"""A prompt whose reading is stopped: the next request goes on from there, to the same reply."""

import asyncio
from contextlib import suppress

import pytest

import rwkv_web
from tests.serving.fakes import FakeState, assistant, serve, user
from tests.serving.test_on_engine import model

DOCUMENT = "".join(f"Line {number}. " for number in range(1000))
WITH_DOCUMENT = [user(DOCUMENT), assistant("OK."), user("Why?")]
LONG_HISTORY = [user(DOCUMENT), *[assistant("Yes."), user("And?")] * 6]
OPTIONS = {"seed": 1, "max_tokens": 4}


def cached_tokens(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


async def stop_after(service, tokens, request):
    """Cancel a request once the model has read this many more tokens."""
    service.runner.tokens_read.clear()
    task = asyncio.ensure_future(request)
    while len(service.runner.tokens_read) < tokens:
        await asyncio.sleep(0)
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task


@pytest.mark.parametrize("n", [1, 3])
@pytest.mark.parametrize(
    ("stopped", "asked"),
    [
        (WITH_DOCUMENT, WITH_DOCUMENT),
        (WITH_DOCUMENT, [*WITH_DOCUMENT[:2], user("How?")]),
        (LONG_HISTORY, [*LONG_HISTORY, assistant("No."), user("Well?")]),
    ],
    ids=["continued", "edited", "followed-up"],
)
async def test_a_chat_goes_on_from_where_it_was_stopped(stopped, asked, n):
    service = serve()
    create = service.chat.completions.create
    await stop_after(service, 3072, create(messages=stopped, n=n, **OPTIONS))
    reply = await create(messages=asked, n=n, **OPTIONS)
    expected = await serve().chat.completions.create(messages=asked, n=n, **OPTIONS)
    assert cached_tokens(reply) == 3072
    assert reply["choices"] == expected["choices"]
    assert reply["usage"]["prompt_tokens"] == expected["usage"]["prompt_tokens"]


async def test_a_completion_goes_on_from_where_it_was_stopped():
    service = serve()
    await stop_after(service, 3072, service.completions.create(prompt=DOCUMENT, **OPTIONS))
    reply = await service.completions.create(prompt=DOCUMENT, **OPTIONS)
    expected = await serve().completions.create(prompt=DOCUMENT, **OPTIONS)
    assert cached_tokens(reply) == 3072
    assert reply["choices"] == expected["choices"]


async def test_another_document_is_read_from_its_start():
    service = serve()
    await stop_after(service, 3072, service.chat.completions.create(messages=WITH_DOCUMENT))
    other = [user("X" + DOCUMENT[1:]), *WITH_DOCUMENT[1:]]
    assert cached_tokens(await service.chat.completions.create(messages=other, **OPTIONS)) == 0


async def test_progress_goes_on_counting_through_two_stops():
    service = serve()
    reports = []

    def request():
        return service.chat.completions.create(
            messages=WITH_DOCUMENT, on_progress=lambda *report: reports.append(report), **OPTIONS
        )

    await stop_after(service, 512, request())
    await stop_after(service, 512, request())
    await request()
    total = len(f"User: {DOCUMENT.strip()}\n\nAssistant: OK.\n\nUser: Why?\n\n")
    assert reports[:6] == [("prompt", done, total) for done in range(256, 1537, 256)]
    assert reports[-1] == ("prompt", total, total)


async def test_checkpoints_push_no_other_state_out_of_a_large_models_cache(monkeypatch):
    monkeypatch.setattr(FakeState, "nbytes", 33 << 20)  # the cache holds four
    create = serve().chat.completions.create
    await create(messages=[user("One")], **OPTIONS)
    await create(messages=[user("Two")], **OPTIONS)
    await create(messages=WITH_DOCUMENT, **OPTIONS)
    assert cached_tokens(await create(messages=[user("One")], **OPTIONS)) == len("User: One\n\n")


async def test_a_checkpoint_outlives_its_engine():
    messages = [user(DOCUMENT[:1000]), *WITH_DOCUMENT[1:]]
    async with await rwkv_web.load(model(), backend="cpu") as engine:

        def interrupt(_stage, done, _total):
            if done == 512:
                engine.service.interrupt()

        stopped = await engine.chat.completions.create(messages=messages, on_progress=interrupt)
        assert stopped["choices"][0]["finish_reason"] == "abort"
        data = await engine.export_chat_state(messages[:1])

        engine.service.cache.clear()
        expected = await engine.chat.completions.create(messages=messages, **OPTIONS)
    async with await rwkv_web.load(model(), backend="cpu") as reopened:
        assert await reopened.import_chat_state(data)
        reply = await reopened.chat.completions.create(messages=messages, **OPTIONS)
    assert (cached_tokens(expected), cached_tokens(reply)) == (0, 512)
    assert reply["choices"] == expected["choices"]
