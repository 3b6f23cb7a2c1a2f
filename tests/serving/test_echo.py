"""`echo` and `max_tokens: 0`, against the model's own logits."""

import numpy as np
import pytest

import rwkv_web
from rwkv_web.serving.generation import scoring

PROMPT = "User: Héllo\n\nAssistant:"


@pytest.fixture
async def engine():
    async with await rwkv_web.load(backend="cpu") as loaded:
        yield loaded


async def test_a_prompt_is_scored_in_parts_and_written_on_from(engine, monkeypatch):
    monkeypatch.setattr(scoring, "MAX_LOGITS_BYTES", 7 * 4 * 256)
    request = {"prompt": [PROMPT, [65]], "max_tokens": 4, "temperature": 0, "logprobs": 1, "n": 2}
    plain = await engine.completions.create(**request)
    reply = await engine.completions.create(**request, echo=True)
    assert [each.text for each in reply.choices] == [
        prompt + each.text
        for prompt, each in zip([PROMPT] * 2 + ["A"] * 2, plain.choices, strict=True)
    ]
    assert reply.usage.prompt_tokens == plain.usage.prompt_tokens
    assert reply.usage.prompt_tokens_details.cached_tokens == 0
    for choice in reply.choices:
        tokens, scores = list(choice.text.encode()), choice.logprobs
        logits = (await engine.logits(tokens, all=True))[:-1].astype(np.float64)
        rows = logits - np.log(np.exp(logits).sum(1, keepdims=True))
        assert scores.token_logprobs[0] is scores.top_logprobs[0] is None
        assert scores.token_logprobs[1:] == pytest.approx(
            rows[range(len(rows)), tokens[1:]], abs=1e-3
        )
        best = [max(top.values()) for top in scores.top_logprobs[1:]]
        assert best == pytest.approx(rows.max(1), abs=1e-3)
        assert scores.text_offset[-1] == len(choice.text) - 1


async def test_no_tokens_are_written_and_the_prompt_is_cached(engine):
    reply = await engine.completions.create(prompt=PROMPT, max_tokens=0, echo=True)
    assert (reply.choices[0].text, reply.choices[0].finish_reason) == (PROMPT, "length")
    assert reply.usage.completion_tokens == 0
    request = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 0}
    assert (await engine.chat.completions.create(**request)).choices[0].message.content == ""
    again = await engine.chat.completions.create(**request)
    assert again.usage.prompt_tokens_details.cached_tokens == len("User: Hello\n\n")
