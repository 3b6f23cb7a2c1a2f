"""The tokens of an example, beside those that chatting reads, in each kind of vocabulary."""

from random import Random

import pytest
import tokenizers

import rwkv_web
from rwkv_web.serving.prompts import plan_chat
from rwkv_web.text.tokenizers import choose_tokenizer
from rwkv_web.tuning.datasets.encoding import encode_slices
from rwkv_web.tuning.datasets.reader import DatasetReader
from tests.support.examples import chat
from tests.support.samples import ROOT
from tests.support.weights import random_weights, save_safetensors

PROSE = (ROOT / "LICENSE").read_text()
MESSAGES = chat("Hello.", "好。", "你好, who are you?", "Ada.\n\nAsk me anything.")
BPE_SIZE = 700


@pytest.fixture(scope="module", params=["world", "bpe", "bpe with a leading space"])
def vocabulary(request, tmp_path_factory):
    """The option `tokenizer`, and its number of tokens."""
    if request.param == "world":
        return "world", 65536
    bpe = tokenizers.ByteLevelBPETokenizer(add_prefix_space="space" in request.param)
    texts = [PROSE, "User: 你好, who are you?\n\nAssistant: Ada.\n\nUser:" * 20]
    bpe.train_from_iterator(texts, BPE_SIZE, special_tokens=["<|endoftext|>"], show_progress=False)
    file = tmp_path_factory.mktemp("bpe") / "tokenizer.json"
    bpe.save(str(file))
    return file, BPE_SIZE


async def test_a_chat_has_the_tokens_that_chatting_reads(vocabulary, tmp_path, monkeypatch):
    name, size = vocabulary
    model = save_safetensors(random_weights("7", vocab=size), tmp_path / "model.safetensors")
    prompt = []

    def record_prompt(*arguments):
        plan = yield from plan_chat(*arguments)
        prompt[:] = [token for tokens, _ in plan.segments for token in tokens] + plan.ending
        return plan

    monkeypatch.setattr("rwkv_web.serving.service.plan_chat", record_prompt)
    tools = [{"type": "function", "function": {"name": "now"}}]
    cases = [
        ({}, {}, " 好。\n\nUser: Ada.\n\nAsk me anything.\n\nUser:"),
        ({"template": "flower"}, {}, "好。✿Ada.\n\nAsk me anything.✿"),
        # This prompt ends in ">", which makes one token with the line end that follows.
        (
            {"thinking": "quick"},
            {"tools": tools},
            " 好。\n\nUser:\nAda.\n\nAsk me anything.\n\nUser:",
        ),
    ]
    async with await rwkv_web.load(model, backend="cpu", tokenizer=name) as engine:
        for chat_format, row_keys, replies in cases:
            request = {"messages": MESSAGES[:-1], "max_tokens": 1, **chat_format, **row_keys}
            await engine.chat.completions.create(**request)
            reader = DatasetReader(engine.loaded, **chat_format)
            (example,) = (await reader.read([{"messages": MESSAGES, **row_keys}])).examples
            assert example.tokens[: len(prompt)].tolist() == prompt
            assert not example.scored[len(prompt) - 1]
            assert example.scored[len(prompt) :].all()
            assert await engine.detokenize(example.tokens[example.scored]) == replies


async def test_a_text_in_slices_has_the_tokens_of_the_whole(vocabulary):
    tokenizer = await choose_tokenizer(*vocabulary)
    chinese = "".join(Random(0).choices(["我们", "的", "世界", "。", "模型"], k=3000))

    async def slices_of(text):
        for start in range(0, len(text), 997):
            yield text[start : start + 997]

    for text in (PROSE, chinese, PROSE.replace("\n", " ").lower()):
        pieces = [piece async for piece in encode_slices(slices_of(text), tokenizer)]
        assert [token for piece in pieces for token in piece] == tokenizer.encode(text)
        assert len(pieces) > 3
