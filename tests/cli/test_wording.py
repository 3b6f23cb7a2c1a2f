"""A command's messages name its own flags, not the Python options behind them."""

import pytest

from tests.support.adapters import keyed, random_pairs, random_state, save_st
from tests.support.weights import random_weights, save_pth


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, packaged_site):
    monkeypatch.chdir(tmp_path)
    base = random_weights("7")
    save_pth(base, tmp_path / "model.pth")
    save_pth(base | {"head.weight": base["head.weight"][:64]}, tmp_path / "short.pth")
    save_pth(keyed(random_pairs(base)), tmp_path / "lora.pth")
    save_st(random_state(), tmp_path / "tuned.state")
    save_st(random_state(), tmp_path / "renamed.safetensors")


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("chat lora.pth --backend cpu", "as --lora,"),
        ("build site --model tuned.state", "as --state,"),
        ("build site --model model.pth --lora lora.pth", "as --lora-alpha,"),
        ("build site --model model.pth --tokenizer world", "as --tokenizer."),
        ("convert renamed.safetensors out.pth", "Set --layout to"),
        ("build site --model model.pth --state renamed.safetensors", "Set --layout to"),
        ("bench lora.pth --backend cpu", "as --lora to `rwkv-web chat`,"),
        ("bench --backend cpu --prompt-tokens 0", "--prompt-tokens is a whole number"),
        ("convert model.pth out.xyz", "with --to:"),
        ("convert model.pth out.gguf --quant nf4", "q4_0 as --type."),
        ("convert model.pth short.pth", "use --overwrite."),
        ("convert short.pth out --to fla", "with --pad-head."),
        ("convert short.pth out.st", "with --pad-head."),  # a warning
    ],
)
def test_advice_names_a_flag(rwkv_web, command, advice):
    assert advice in rwkv_web(*command.split()).err
