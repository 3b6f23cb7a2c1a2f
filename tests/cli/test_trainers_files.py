"""Every command that loads or converts takes trainers' files, and passes on the warnings."""

import asyncio
import io
import json

import numpy as np
import pytest
import torch

from rwkv_web import load
from tests.support.adapters import keyed, pissa_files, random_pairs, random_shifts, random_state
from tests.support.weights import random_weights, save_pth

BASE = random_weights("7", vocab=256)
PAIRS = keyed(random_pairs(BASE))
CHAT = [{"role": "user", "content": "Hi"}]


@pytest.mark.parametrize("command", ["chat", "bench", "build", "convert"])
def test_unmerged_pairs_and_unknown_tensors(
    command, rwkv_web, packaged_site, tmp_path, monkeypatch
):
    monkeypatch.setattr("sys.stdin", io.StringIO())
    file = save_pth(BASE | PAIRS | {"vit\x1b.weight": np.ones(2)}, tmp_path / "final.pth")
    arguments = {
        "chat": [file, "--backend", "cpu"],
        "bench": [file, "--backend", "cpu", "--prompt-tokens", 2, "--reply-tokens", 2],
        "build": [tmp_path / "site", "--model", file],
        "convert": [file, tmp_path / "merged.st"],
    }[command]
    refused = rwkv_web(command, *arguments)
    assert refused.code == 2 and "--lora-alpha" in refused.err
    done = rwkv_web(command, *arguments, "--lora-alpha", 8)
    (warning,) = [line for line in done.err.splitlines() if line.startswith("Warning: ")]
    assert done.code == 0 and r"vit\x1b.weight" in warning
    if command == "build":
        assert json.loads((tmp_path / "site/site.json").read_text())["loraAlpha"] == 8


def test_build_carries_pissas_second_file(rwkv_web, packaged_site, tmp_path):
    file, start, _ = pissa_files(BASE, tmp_path / "run")
    model, site = save_pth(BASE, tmp_path / "base.pth"), tmp_path / "site"
    assert rwkv_web("build", site, "--model", model, "--lora", file).code == 0
    (adapter,) = json.loads((site / "site.json").read_text())["lora"]
    published = [(site / url).read_bytes() for url in adapter["source"]]
    assert published == [file.read_bytes(), start.read_bytes()]

    whole = save_pth(BASE | torch.load(file), file.with_name("rwkv-final.pth"))
    assert rwkv_web("build", site, "--model", whole).code == 0
    urls = json.loads((site / "site.json").read_text())["model"]
    assert [(site / url).read_bytes() for url in urls] == [whole.read_bytes(), start.read_bytes()]


def test_info_describes_adapters_and_states(rwkv_web, tmp_path):
    async def export():
        async with await load(save_pth(BASE, tmp_path / "base.pth"), backend="cpu") as engine:
            await engine.chat.completions.create(messages=CHAT, max_tokens=1)
            (tmp_path / "chat").write_bytes(await engine.export_chat_state(CHAT))
            (tmp_path / "own").write_bytes((await engine.run([1])).state.to_bytes())

    asyncio.run(export())
    sizes = {"layers": 2, "width": 64, "heads": 4, "head_size": 16}
    for file, facts, words in [
        (
            save_pth(PAIRS | {"ln_out.bias": BASE["ln_out.bias"]}, tmp_path / "lora.pth"),
            {"kind": "adapter", "ranks": [4], "needs_alpha": True, "replaces": {"ln_out.bias": 1}},
            "--lora-alpha",
        ),
        (pissa_files(BASE, tmp_path / "run")[0], {"ranks": [4], "needs_alpha": False}, "PiSSA"),
        (
            save_pth(random_state() | random_shifts(), tmp_path / "state.pth"),
            {"kind": "tuned state", **sizes},
            "ffn.ts_state ×2",
        ),
        (tmp_path / "own", {"kind": "exported state", "version": "7", **sizes}, "--state"),
        (tmp_path / "chat", {"kind": "chat state", "tokens": len("User: Hi\n\n")}, "10 tokens"),
    ]:
        assert json.loads(rwkv_web("info", file, "--json").out).items() >= facts.items()
        assert words in rwkv_web("info", file).out
    assert "a state that rwkv-web exported" in rwkv_web("chat", tmp_path / "own").err
