"""`evaluate` and `rwkv-web eval`, against the official package's logits."""

import asyncio
import json
import math
import tracemalloc
from dataclasses import asdict

import numpy as np
import pytest
import torch
from torch.nn import functional

import rwkv_web
from rwkv_web import FileError, OptionError
from rwkv_web.cli import main
from rwkv_web.tuning.datasets.files import binidx as binidx_files
from rwkv_web.tuning.datasets.files import text as text_files
from tests.support.adapters import random_state
from tests.support.examples import binidx
from tests.support.oracle import official_logits
from tests.support.running import some_tokens
from tests.support.samples import ROOT
from tests.support.weights import random_weights, save_pth

PROSE = (ROOT / "LICENSE").read_text()
BACKENDS = pytest.mark.parametrize(
    "backend", ["cpu", pytest.param("webgpu", marks=pytest.mark.full)]
)


def official(weights, tokens, state=None):
    """Log probabilities before each token but the first, and those tokens."""
    logits = torch.tensor(official_logits(weights, tokens[:-1], state)).double()
    return logits.log_softmax(1), torch.tensor(list(tokens[1:]))


async def loaded(weights, folder, backend="cpu", name="model.pth", **options):
    file = save_pth(weights, folder / name, "f32")
    return await rwkv_web.load(file, backend=backend, **options)


@pytest.mark.parametrize(
    ("version", "backend"),
    [*((version, "cpu") for version in ("4", "5.2", "6", "7", "7a")), ("7", "webgpu")],
)
async def test_a_text_is_read_as_one_however_it_is_sliced(version, backend, tmp_path, monkeypatch):
    monkeypatch.setattr(text_files, "SLICE_BYTES", 450)
    weights = random_weights(version, vocab=256)
    text = PROSE[:1000].encode()
    events = []
    loss = functional.nll_loss(*official(weights, text)).item()
    async with await loaded(weights, tmp_path, backend) as engine:
        found = await engine.evaluate(text, on_progress=lambda *event: events.append(event))
    assert (found.tokens, found.examples, found.cut, found.against) == (999, 1, 0, None)
    assert found.loss == pytest.approx(loss, rel=1e-5)
    assert found.perplexity == pytest.approx(math.exp(loss), rel=1e-4)
    assert found.bits_per_byte == pytest.approx(loss / math.log(2), rel=1e-5)
    assert events == sorted(events) and events[-1] == ("evaluate", 999, 999)


@BACKENDS
async def test_replies_from_a_state_in_the_world_vocabulary(backend, tmp_path):
    from rwkv.utils import PIPELINE

    weights = random_weights("7", vocab=65536)
    state = random_state()
    encode = PIPELINE(None, "rwkv_vocab_v20230424").encode
    prompt = "User: 你好\n\nAssistant:"
    reply = " Hello, 世界.\n\nUser:"
    text = "The end."
    rows = [{"query": "你好", "response": "Hello, 世界."}, {"text": text}]
    losses = [
        functional.nll_loss(*official(weights, tokens, [*state.values()]), reduction="none")
        for tokens in (encode(prompt + reply), [*encode(text), 0])
    ]
    losses = torch.cat([losses[0][len(encode(prompt)) - 1 :], losses[1]])
    async with await loaded(weights, tmp_path, backend) as engine:
        found = await engine.evaluate(rows, state=save_pth(state, tmp_path / "state.pth", "f32"))
    assert found.tokens == len(losses) and found.loss == pytest.approx(
        losses.mean().item(), rel=1e-5
    )
    size = len(reply.encode()) + len(text.removeprefix("The"))  # the end of a text has no bytes
    assert found.bits_per_byte == pytest.approx(
        losses[:-1].sum().item() / math.log(2) / size, rel=1e-5
    )


async def test_a_folder_and_binidx_score_as_their_texts_do(tmp_path, monkeypatch):
    monkeypatch.setattr(text_files, "SLICE_BYTES", 450)
    monkeypatch.setattr(binidx_files, "SLICE_TOKENS", 450)
    texts = [PROSE[:1000], "Another text."]
    for index, text in enumerate(texts):
        (tmp_path / f"{index}.txt").write_text(text)
    pair = list(binidx([text.encode() + b"\0" for text in texts]))
    async with await rwkv_web.load(backend="cpu") as engine:
        expected = await engine.evaluate([{"text": text} for text in texts])
        for examples in (tmp_path, pair):
            found = await engine.evaluate(examples)
            assert (found.examples, found.tokens) == (2, expected.tokens)
            assert found.loss == pytest.approx(expected.loss, rel=1e-5)


async def test_token_ids_need_no_tokenizer(tmp_path):
    weights, tokens = random_weights("7", vocab=300), some_tokens(40, 300)
    async with await loaded(weights, tmp_path) as engine:
        found = await engine.evaluate([{"tokens": tokens}], max_length=20)
        with pytest.raises(OptionError, match="tokenizer"):
            await engine.evaluate([{"text": "Hello"}])
    assert (found.tokens, found.cut, found.bits_per_byte) == (19, 1, None)
    assert found.loss == pytest.approx(
        functional.nll_loss(*official(weights, tokens[:20])).item(), 1e-5
    )


@BACKENDS
async def test_against_another_model(backend, tmp_path):
    ours = random_weights("7", vocab=256)
    noise = np.random.default_rng(0).normal(1, 0.3, (256, 64))
    theirs = ours | {"head.weight": ours["head.weight"] * noise}
    texts = [some_tokens(300, 256), some_tokens(9, 256, seed=1)]
    p = torch.cat([official(theirs, tokens)[0] for tokens in texts])
    q = torch.cat([official(ours, tokens)[0] for tokens in texts])
    targets = torch.tensor([token for tokens in texts for token in tokens[1:]])
    rows = [{"tokens": tokens} for tokens in texts]
    async with await loaded(ours, tmp_path, backend) as engine:
        async with await loaded(theirs, tmp_path, name="other.pth") as other:
            found = await engine.evaluate(rows, against=other)
        by_name = await engine.evaluate(rows, against=tmp_path / "other.pth")
        with pytest.raises(OptionError, match="predicts 150 of 150 tokens"):
            await engine.evaluate(rows, against=save_pth(random_weights("7"), tmp_path / "a.pth"))
        with pytest.raises(OptionError, match="loaded without `quant`"):
            await engine.evaluate(rows, against="unquantised")
    kl = functional.kl_div(q, p, reduction="batchmean", log_target=True)
    assert found.against.kl == pytest.approx(kl.item(), rel=1e-4)
    assert 0.2 < found.against.agreement == (p.argmax(1) == q.argmax(1)).double().mean() < 0.9
    assert found.loss == pytest.approx(functional.nll_loss(q, targets).item(), rel=1e-5)
    assert found.against.loss == pytest.approx(functional.nll_loss(p, targets).item(), rel=1e-5)
    assert asdict(by_name.against) == pytest.approx(asdict(found.against), rel=1e-4)


@BACKENDS
async def test_a_quantisation_is_compared_with_the_same_state(backend, tmp_path):
    weights, rows = random_weights("7", vocab=256), [{"text": PROSE[:100]}]
    state = save_pth(random_state(), tmp_path / "state.pth")
    async with (
        await loaded(weights, tmp_path, state=state) as plain,
        await rwkv_web.load(
            tmp_path / "model.pth", backend=backend, state=state, quant="nf4"
        ) as nf4,
    ):
        found, expected = [await nf4.evaluate(rows, against=m) for m in ("unquantised", plain)]
        assert (await nf4.evaluate(rows)).loss == pytest.approx(found.loss, rel=1e-5)
    assert found.against.kl > 1e-4
    assert asdict(found.against) == pytest.approx(asdict(expected.against), rel=1e-3)


async def test_memory_does_not_grow_with_the_text(tmp_path, monkeypatch):
    monkeypatch.setattr(text_files, "SLICE_BYTES", 1000)
    peaks, file = [], tmp_path / "book.txt"
    async with await loaded(random_weights("7", vocab=256), tmp_path) as engine:
        await engine.evaluate(b"It imports what it needs.")
        for copies in (2, 2000):  # the whole file is read and encoded, and a part of it scored

            def stop(_, done, total):
                if done > 600:
                    raise InterruptedError(total)

            file.write_text(PROSE[:1000] * copies)
            tracemalloc.start()
            with pytest.raises(InterruptedError, match=f"^{1000 * copies - 1}$"):
                await engine.evaluate(file, on_progress=stop)
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert peaks[1] < peaks[0] + 200_000


async def test_a_bad_row_is_found_first_and_cancelling_leaves_the_model_whole():
    events, lines = [], b'{"text": "Some words."}\n' * 500
    async with await rwkv_web.load(backend="cpu") as engine:
        before = await engine.evaluate(lines[:24])
        with pytest.raises(FileError, match="line 501"):
            await engine.evaluate(lines + b"{", on_progress=lambda *event: events.append(event))
        assert not events

        def cancel_once_begun(_stage, done, _total):
            if done:
                task.cancel()

        task = asyncio.create_task(engine.evaluate(lines, on_progress=cancel_once_begun))
        with pytest.raises(asyncio.CancelledError):
            await task
        assert await engine.evaluate(lines[:24]) == before


def test_the_command(tmp_path, capsys):
    def run(*arguments):
        return main(["eval", "--backend", "cpu", *map(str, arguments)]), *capsys.readouterr()

    weights = random_weights("6", vocab=256)
    model, text = save_pth(weights, tmp_path / "model.pth", "f32"), tmp_path / "书.txt"
    text.write_text(PROSE[:200])
    loss = functional.nll_loss(*official(weights, PROSE[:200].encode())).item()
    code, out, err = run(model, "--json", text)
    assert (code, err, json.loads(out)["loss"]) == (0, "", pytest.approx(loss, rel=1e-5))

    quantised = json.loads(run(model, text, "--quant", "nf4", "--json")[1])["against"]
    assert quantised["loss"] == pytest.approx(loss, rel=1e-5) and quantised["kl"] > 1e-4
    assert "KL" not in run(model, text, "--quant", "nf4", "--alone")[1]
    assert "Agreement      100.00%" in run(model, text, "--against", model)[1]
    assert "199 tokens of 1 example\n" in run(text)[1]

    text.write_text('{"text": "A long line"}\n')
    assert "cut to 5 tokens. A higher --max-length" in run(text, "--max-length", 5)[2]
    assert run(model)[0] == 2 and run(model, tmp_path / "none.txt")[0] == 1
