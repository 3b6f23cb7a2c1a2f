"""Replies under a grammar are decoded speculatively too, and come out the same."""

import asyncio

import numpy as np
import pytest

import rwkv_web
from rwkv_web.backends.webgpu.speculation import decoder
from rwkv_web.backends.webgpu.speculation.mask_history import MaskHistory
from tests.support import speculation
from tests.support.repeats import by_default
from tests.support.weights import random_weights, save_pth

CHAT = {"top_p": 0.5, "presence_penalty": 1, "frequency_penalty": 0.1, "seed": 5}
LETTERS = {"type": "regex", "regex": "[a-z ]+"}
FIELDS = {
    "city": {"type": "string", "maxLength": 40},
    "days": {"type": "array", "items": {"type": "integer"}, "maxItems": 2},
    "unit": {"enum": ["celsius", "kelvin"]},
}
RECORD = {"type": "object", "properties": FIELDS, "required": list(FIELDS)}
TOOL = {"type": "function", "function": {"name": "weather", "parameters": RECORD}}


def json_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


@pytest.fixture(autouse=True)
def long_bursts_at_once(monkeypatch):
    monkeypatch.setattr(decoder, "MARGIN_SECONDS", 1e4)  # however busy the machine
    monkeypatch.setattr(decoder, "HOST_SECONDS", 1e4)


@pytest.fixture(scope="module")
def world_model(tmp_path_factory):
    weights = random_weights("4", layers=1, width=8, vocab=65536)
    return save_pth(weights, tmp_path_factory.mktemp("models") / "world.pth")


async def chat(engine, **options):
    """A reply's messages, and the device's counts for it."""
    counts = engine.loaded.runner.backend.device.counts
    before = counts.copy()
    messages = [{"role": "user", "content": "What is the weather?"}]
    reply = await engine.chat.completions.create(messages=messages, **CHAT | options)
    said = []
    for choice in reply["choices"]:
        calls = [call["function"] for call in choice["message"].get("tool_calls") or []]
        said.append((choice["message"]["content"], calls, choice["finish_reason"]))
    return said, counts - before


@pytest.mark.parametrize("allowed_share", by_default([0.9], [0.02, 0.4, 0.9]))
async def test_the_gpu_drafts_what_the_sampler_draws_under_a_mask(allowed_share):
    found = await speculation.draft_errors(4, 5001, allowed_share=allowed_share)
    assert found["wrong"] <= 1 and found["of"] == 72
    assert found["mass"] < 1e-5


@pytest.mark.parametrize("sampling", by_default([{}], [{}, {"temperature": 0}, {"top_p": 1}]))
async def test_the_text_is_the_same_and_a_steady_mask_spares_read_backs(world_model, sampling):
    requests = {
        "letters": {"response_format": LETTERS, "logit_bias": {0: -100}, "max_tokens": 48},
        "string": {"response_format": json_format({"type": "string"}), "max_tokens": 48},
        "tool": {"tools": [TOOL], "tool_choice": "required", "max_tokens": 100},
    }
    said, counts = {}, {}
    for run_ahead in True, False:
        engine = await rwkv_web.load(world_model, backend="webgpu", run_ahead=run_ahead)
        async with engine:
            for name, request in requests.items():
                options = request | sampling
                said[run_ahead, name], counts[run_ahead, name] = await chat(engine, **options)
    for name in requests:
        assert said[True, name] == said[False, name]
    for name in "letters", "string":
        assert counts[True, name]["read_backs"] < counts[False, name]["read_backs"] / 2


async def test_masked_and_free_replies_share_steps_and_keep_their_texts():
    requests = [
        {"response_format": LETTERS, "logit_bias": {0: -100}, "max_tokens": 40},
        {"response_format": json_format(RECORD), "max_tokens": 90, "n": 2},
        {"logit_bias": {0: -100}, "max_tokens": 60},
    ]
    async with await rwkv_web.load(backend="webgpu") as engine:
        together = await asyncio.gather(*(chat(engine, **each) for each in requests))
    async with await rwkv_web.load(backend="cpu") as engine:
        messages = [{"role": "user", "content": "What is the weather?"}]
        for request, (said, _) in zip(requests, together, strict=True):
            reply = await engine.chat.completions.create(messages=messages, **CHAT | request)
            expected = [choice["message"]["content"] for choice in reply["choices"]]
            assert [content for content, _, _ in said] == expected


async def test_no_step_is_wasted_where_the_mask_changes_with_every_token():
    async with await rwkv_web.load(backend="webgpu") as engine:
        alternating = {"type": "regex", "regex": "([0-9][a-z]){10}"}
        _, counts = await chat(engine, response_format=alternating, max_tokens=40)
    assert counts["read_backs"] >= 20 and counts["rollbacks"] == 0


@pytest.mark.quick
def test_a_mask_is_steady_while_only_a_few_tokens_come_or_go():
    history = MaskHistory()
    ids = np.arange(100)
    assert history.add(ids < 80, position=10) and history.steady_tokens == 0
    assert not history.add(ids < 80, position=11) and history.steady_tokens == 1
    assert history.add(ids < 78, position=19) and history.steady_tokens == 9
    assert history.add(ids < 5, position=27) and history.steady_tokens == 0
