"""Legacy LLaMA files to PyTorch, against an independent writer and forward pass."""

import io
import json
from pathlib import Path

import pytest
import torch

import rwkv_web
from rwkv_web import FileError, OptionError, convert
from rwkv_web.cli import main
from tests.convert.helpers import EXACT, assert_same_tensors, files_here
from tests.convert.llama_files import TOKENS, VOCAB, forward, random_llama, save_llama
from tests.support.oracle import relative_error

PROMPT = [1, 7, 30, 4, 41, 19, 7]


@pytest.mark.parametrize("kind", ["f32", "f16", "q4_0", "q4_1"])
@pytest.mark.parametrize(("magic", "parts"), [("ggml", 2), ("ggmf", 2), ("ggjt", 1)])
async def test_every_container_and_type(magic, parts, kind):
    weights = save_llama(random_llama(), "7B/model.bin", magic, kind, parts)
    await convert("7B/model.bin")
    saved = torch.load("7B/model-to-torch.pth", weights_only=True)
    assert saved.keys() == {"state_dict", "hparams", "tokens"}
    assert_same_tensors({n: t.float().numpy() for n, t in saved["state_dict"].items()}, weights)
    sizes = {"vocab_size": 48, "dim": 64, "multiple_of": 32, "n_heads": 4, "n_layers": 2}
    assert saved["hparams"] == sizes
    assert saved["tokens"] == [(text, 0 if magic == "ggml" else score) for text, score in TOKENS]


def test_transformers_gives_the_logits_of_an_independent_forward_pass():
    from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

    weights = save_llama(random_llama(), "7B/ggml-model-q4_0.bin", "ggmf", "q4_0", parts=2)
    arguments = ["convert", "--input_dir", "7B", "--prefix", "ggml-model", "--hf"]
    assert main(arguments) == 0
    assert main([*arguments, "--overwrite"]) == 0  # its own output now has the prefix too
    assert main([*arguments, "folder"]) == 0

    saved = torch.load("7B/ggml-model-to-torch.pth", weights_only=True)
    assert json.loads(Path("7B/ggml-model-to-torch.config.json").read_text()) == saved["config"]
    from_file = LlamaForCausalLM(LlamaConfig(**saved["config"]))
    from_file.load_state_dict(saved["state_dict"])
    for model in (from_file, AutoModelForCausalLM.from_pretrained("folder", local_files_only=True)):
        with torch.no_grad():
            logits = model(torch.tensor([PROMPT])).logits[0].numpy()
        assert relative_error(logits, forward(weights, PROMPT)) < EXACT


def test_chat(monkeypatch, capsys):
    import sentencepiece

    save_llama(random_llama(), "models/7B/model.bin")
    arguments = ["convert", "-i", "models/7B", "-p", "model", "--chat"]
    assert main(arguments) == 1
    assert f"{Path('models/tokenizer.model')} is missing" in capsys.readouterr().err

    text = ["the quick brown fox jumps over the lazy dog", "a user talks to an assistant"]
    with Path("models/tokenizer.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(text), model_writer=file, vocab_size=VOCAB, model_type="bpe"
        )
    monkeypatch.setattr("rwkv_web.cli.chat.llama.MAX_REPLY_TOKENS", 8)
    monkeypatch.setattr("sys.stdin", io.StringIO("hello\n\nand again\n"))
    torch.manual_seed(0)
    assert main(arguments) == 0
    replies = capsys.readouterr().out.split("Assistant: ")[1:]
    assert [bool(reply.partition("\n")[0]) for reply in replies] == [True, True]


async def test_bad_files_are_named():
    weights = random_llama()
    save_llama(weights, "parts.bin", "ggmf", parts=2)
    Path("parts.bin.1").unlink()
    save_llama(weights, "newer.bin", version=3)
    save_llama(weights, "whole.bin")
    data = Path("whole.bin").read_bytes()
    last = data.index(b"layers.1.ffn_norm") - 16
    Path("cut.bin").write_bytes(data[: last + 5])
    Path("short.bin").write_bytes(data[:last])
    Path("type.bin").write_bytes(data[: last + 8] + b"\7" + data[last + 9 :])
    before = files_here()
    for name, reason in {
        "parts.bin": r"parts\.bin\.1 may be missing",
        "newer.bin": "ggjt version 3",
        "cut.bin": "is cut off",
        "short.bin": r"lacks the tensor layers\.1\.ffn_norm",
        "type.bin": "unknown type 7",
    }.items():
        with pytest.raises(FileError, match=reason):
            await convert(name)
    with pytest.raises(OptionError, match=r"converts only to a \.pth"):
        await convert("whole.bin", "out.st")
    with pytest.raises(FileError, match=r"legacy LLaMA.*Only RWKV"):
        await rwkv_web.load("whole.bin", backend="cpu")
    assert files_here() == before


def test_a_prefix_must_pick_one_model(capsys):
    for name in ("model-f16.bin", "model-q4_0.bin"):
        save_llama(random_llama(), name)
    for prefix, reason in {"model": "Several models", "other": "No legacy LLaMA file"}.items():
        assert main(["convert", "--input_dir", ".", "--prefix", prefix]) == 1
        assert reason in capsys.readouterr().err
