"""Models by name: which one a name finds, and which are loaded within the budget."""

import asyncio
import json

import pytest

import rwkv_web
from rwkv_web.errors import FileError
from rwkv_web.routes import ModelPool, PoolEntry, Routes, ServedModel, pool
from rwkv_web.routes.http import HttpError
from rwkv_web.routes.models import find_model
from rwkv_web.serving import RequestContext


class StubEngine:
    is_disposed = False

    async def dispose(self):
        self.is_disposed = True


def stub_pool(sizes, budget, before_load=lambda name: asyncio.sleep(0)):
    """A pool of models with these sizes, and the list of what it loads and unloads."""
    changes = []

    def entry(name):
        async def load():
            await before_load(name)
            return {name: ServedModel(name, StubEngine(), RequestContext())}

        return PoolEntry(name, {name: name}, sizes[name], load)

    def note(change, name):
        changes.append({"loaded": "+", "unloaded": "-"}[change] + name)

    return ModelPool([entry(name) for name in sizes], budget, note), changes


async def settle():
    for _ in range(20):
        await asyncio.sleep(0)


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ("", "g1-0.4b.pth"),
        ("g1-0.4b", "g1-0.4b.pth"),
        ("G1-0.4B.PTH", "g1-0.4b.pth"),
        ("poet.safetensors", "poet"),
        ("twice.gguf", "twice.gguf"),
        ("folder-1.5b", "folder-1.5b"),
        ("folder-1", None),
        ("g1-0.4b.gguf", None),
        ("twice", None),
        ("rwkv", None),
    ],
)
def test_a_name_works_with_or_without_its_ending(asked, expected):
    names = ["g1-0.4b.pth", "poet", "twice.pth", "twice.gguf", "folder-1.5b"]
    models, _ = stub_pool(dict.fromkeys(names, 1), 1)
    if expected is None:
        with pytest.raises(HttpError, match=r"Choose among g1-0\.4b\.pth, poet"):
            find_model(models, asked)
    else:
        assert find_model(models, asked) == expected


async def test_the_least_recently_used_model_goes():
    models, changes = stub_pool({"a": 1, "b": 1, "c": 1, "large": 2}, budget=2)
    assert changes == []
    for name in ["a", "b", "a", "c", "a", "large"]:
        await models.load(name)
    assert changes == ["+a", "+b", "-b", "+c", "-a", "-c", "+large"]


async def test_a_model_that_is_answering_stays():
    models, changes = stub_pool({"a": 1, "b": 1, "c": 1, "large": 2}, budget=2)
    async with models.use("a") as oldest:
        await models.load("b")
        await models.load("c")
        waiting = asyncio.create_task(models.load("large"))
        await settle()
        await models.load("b")  # it fits, so it does not queue behind the one that waits
        assert not waiting.done() and not oldest.engine.is_disposed
    await waiting
    assert oldest.engine.is_disposed
    assert changes == ["+a", "+b", "-b", "+c", "-c", "+b", "-a", "-b", "+large"]


async def test_a_request_that_finds_no_room_is_told_to_try_again(monkeypatch):
    monkeypatch.setattr(pool, "WAIT_SECONDS", 0)
    models, _ = stub_pool({"a": 1, "b": 1}, budget=1)
    async with models.use("a"):
        reply = await Routes(models).answer("POST", "/v1/completions", b'{"model": "b"}')
    assert (reply.status, reply.facts["error"]) == (503, "models_busy")
    assert "retry-after" in reply.headers


async def test_requests_share_a_load_which_outlives_its_first_client():
    may_end = asyncio.Event()
    models, changes = stub_pool({"a": 1}, 1, lambda name: may_end.wait())
    first, second = (asyncio.create_task(models.load("a")) for _ in range(2))
    await settle()
    first.cancel()
    await settle()
    assert not models.is_loaded("a")
    may_end.set()
    await second
    assert changes == ["+a"]


async def test_a_failed_load_holds_no_room_and_is_tried_again():
    failures = [FileError("It is damaged.")]

    async def fail_once(name):
        if failures:
            raise failures.pop()

    models, changes = stub_pool({"a": 1, "b": 1}, 1, fail_once)
    with pytest.raises(FileError):
        await models.load("a")
    await models.load("b")
    await models.load("a")
    assert changes == ["+b", "-b", "+a"]


async def test_closing_ends_the_requests_that_wait():
    models, _ = stub_pool({"a": 1, "b": 1}, 1, lambda name: asyncio.Event().wait())
    waiting = [asyncio.create_task(models.load(name)) for name in "ab"]
    await settle()
    await models.close()
    failures = await asyncio.gather(*waiting, return_exceptions=True)
    assert [failure.code for failure in failures] == ["disposed"] * 2


@pytest.mark.parametrize("events_read", [0, 2])
async def test_a_stream_keeps_its_model_until_it_is_closed(events_read):
    def entry(name):
        async def load():
            return {name: ServedModel(name, await rwkv_web.load(backend="cpu"), RequestContext())}

        return PoolEntry(name, {name: name}, 1, load)

    models = ModelPool([entry("a"), entry("b")], budget=1)
    routes = Routes(models)

    async def ask(model, **options):
        body = json.dumps({"model": model, "prompt": "a", "max_tokens": 9, **options})
        return await routes.answer("POST", "/v1/completions", body.encode())

    stream = await ask("a", stream=True, logit_bias={"97": 100})
    waiting = asyncio.create_task(ask("b"))
    for _ in range(events_read):
        assert '"text": "a"' in await anext(stream.body)
    await settle()
    assert json.loads((await routes.answer("GET", "/health", b"")).body)["loaded"] == ["a"]
    await stream.body.aclose()
    assert (await waiting).status == 200
    assert json.loads((await routes.answer("GET", "/health", b"")).body)["loaded"] == ["b"]
    await models.close()
