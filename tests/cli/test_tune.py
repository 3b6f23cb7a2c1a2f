"""`rwkv-web tune`, from a file of examples to a built site."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from rwkv_web.cli import main
from rwkv_web.loaded.loading import STARTER
from tests.cli.test_chat_terminal import allow_ctrl_c
from tests.support.examples import binidx, jsonl

ROWS = [{"query": text, "response": "Ahoy!"} for text in ("Hello!", "Hi")]
TRY = ("--try", "Hello!", "--backend", "cpu")
BRIEFLY = ("--steps", 3, "--backend", "cpu")


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command beside chats.jsonl, and gives its exit code, its output and its errors."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "chats.jsonl").write_text("\r\n\r\n".join(map(json.dumps, ROWS)), "utf-8-sig")
    return lambda *words: (main([*map(str, words)]), *capsys.readouterr())


@pytest.mark.parametrize(("method", "name"), [("state", "s.pth"), ("lora", "l.safetensors")])
def test_a_result_answers_and_is_published(run, rwkv_web, tmp_path, method, name):
    code, out, err = run("tune", "chats.jsonl", "-o", name, "--method", method, *TRY)
    assert code == 0 and out.endswith("Before  Hello! What is your name?\nAfter   Ahoy!\n")
    assert "Step 100 of 100" in err and not (tmp_path / f"{name}.resume").exists()
    assert rwkv_web("build", tmp_path / "site", f"--{method}", tmp_path / name).code == 0
    assert method in json.loads((tmp_path / "site/site.json").read_text())


def test_a_dry_run_shows_what_is_scored_and_writes_nothing(run, tmp_path):
    code, out, _ = run("tune", "chats.jsonl", "-o", "state.pth", "--dry-run")
    assert code == 0 and r"Assistant:⟦ Ahoy!\n\nUser:⟧" in out and "of memory" in out
    assert [path.name for path in tmp_path.iterdir()] == ["chats.jsonl"]


def test_pairs_are_shown_learnt_and_evaluated(run, tmp_path):
    pairs = [
        {
            "prompt": f"I am {word}",
            "chosen": "I am only a demonstration.",
            "rejected": f"Nice to meet you, {word}.",
        }
        for word in ("tall", "dizzy")
    ]
    (tmp_path / "pairs.jsonl").write_text(jsonl(pairs))
    tune = ("tune", "pairs.jsonl", "-o", "s.pth", "--beta", 0.2, "--ordinary", "chats.jsonl")
    _, out, _ = run(*tune, "--dry-run", "--system", "Be brief.", *BRIEFLY)
    assert r"System: Be brief.\n\nUser: I am tall" in out and "rejected  ⟦ Nice to meet" in out

    code, out, err = run(*tune, "--held-out", 0.5, "--learning-rate", 0.3, *BRIEFLY)
    assert code == 0 and "leads in 100% of 1 pairs" in out and "Ordinary  loss" in out
    assert "chosen leads in 100%" in err and "Note: Too few pairs" in err
    for flags, share in [((), "0.0%"), (("--state", "s.pth"), "100.0%")]:
        _, out, _ = run("eval", "pairs.jsonl", "--backend", "cpu", *flags)
        assert f"the chosen reply is likelier in {share}" in out


def test_mistakes_are_found_before_any_step(run, tmp_path):
    (tmp_path / "old.pth").write_text("mine")
    (tmp_path / "base").mkdir()
    shutil.copy(tmp_path / "chats.jsonl", tmp_path / "rows.pth.resume")
    shutil.copy(STARTER, tmp_path / "base/m.safetensors")
    (tmp_path / "bad.jsonl").write_text('{"text": "a"}\n{"query": "b"}')
    for words, message in [
        (["chats.jsonl", "-o", "old.pth"], "--overwrite"),
        (["chats.jsonl", "-o", "old.pth", "--state", "old.pth", "--overwrite"], "is an input"),
        (["chats.jsonl", "-o", "new.pth", "--resume"], "no new.pth.resume"),
        (["chats.jsonl", "-o", "new.pth", "--rank", 4], "--rank belongs to a LoRA"),
        (["chats.jsonl", "-o", "new.pth", "--beta", 0.1], "--beta belongs to pairs"),
        (["chats.jsonl", "-o", "new.gguf"], "written as .pth"),
        (["chats.jsonl", "-o", "new.state", "--method", "lora"], "written as .pth"),
        (["base", "chats.jsonl", "-o", "base/m.safetensors", "--overwrite"], "is an input"),
        (["base/m.safetensors", "chats.jsonl", "-o", "new/../base/m.safetensors"], "is an input"),
        (["rows.pth.resume", "-o", "rows.pth", "--overwrite"], "is an input"),
        (["chats.jsonl", "--held-out", "rows.pth.resume", "-o", "rows.pth"], "is an input"),
        (["bad.jsonl", "-o", "new.pth"], "line 2"),
    ]:
        code, _, err = run("tune", *words)
        assert code and message in err and "Step" not in err
    assert (tmp_path / "old.pth").read_text() == "mine" and not (tmp_path / "new.pth").exists()
    assert (tmp_path / "base/m.safetensors").read_bytes() == STARTER.read_bytes()


def test_binidx_and_a_folder_that_holds_the_result_too(run, tmp_path):
    for name, data in zip(("d.bin", "d.idx"), binidx([b"Some words.\0"]), strict=True):
        (tmp_path / name).write_bytes(data)
    assert "S⟦ome words.␃⟧" in run("tune", "d", "-o", "s.pth", "--dry-run")[1]
    assert "11 tokens of 1 example" in run("eval", "d.bin")[1]

    (tmp_path / "texts").mkdir()
    (tmp_path / "texts/a.txt").write_text("Some words.")
    for _ in range(2):
        assert run("tune", "texts", "-o", "texts/s.pth", "--overwrite", *BRIEFLY)[0] == 0


def test_a_result_that_is_worse_than_none_is_not_written(run, tmp_path):
    (tmp_path / "known.jsonl").write_text('{"query": "Hello!", "response": "Hello!"}')
    options = ("--method", "lora", "--learning-rate", 30, "--held-out", "known.jsonl")
    code, _, err = run("tune", "chats.jsonl", "-o", "l.pth", *options, *BRIEFLY)
    assert code == 1
    assert "only rose" in err and "a lower --learning-rate" in err
    assert not list(tmp_path.glob("l.pth*"))


@pytest.mark.parametrize("room", [2, 4.5], ids=["for the result", "for either file"])
def test_a_nearly_full_disk_costs_the_progress_and_not_the_result(room, run, tmp_path, monkeypatch):
    run("tune", "chats.jsonl", "-o", "whole.pth", *BRIEFLY)
    expected = (tmp_path / "whole.pth").read_bytes()

    def fail_if_full(_descriptor):
        used = sum(file.stat().st_size for file in (tmp_path / "disk").iterdir())
        if used > room * len(expected):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail_if_full)
    assert run("tune", "chats.jsonl", "-o", "disk/s.pth", *BRIEFLY)[0] == 0
    assert [file.read_bytes() for file in (tmp_path / "disk").iterdir()] == [expected]


def test_ctrl_c_keeps_the_result_and_the_run_goes_on(run, tmp_path):
    words = ["tune", "chats.jsonl", "-o", "state.pth", "--backend", "cpu", "--held-out", "50%"]
    endless = [sys.executable, "-m", "rwkv_web", *words, "--steps=1000000", "--held-out-every=5"]
    pipes = {"stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(endless, **pipes, preexec_fn=allow_ctrl_c) as process:
        next(line for line in process.stderr if line.startswith("Step 5 "))
        process.send_signal(signal.SIGINT)
        assert "--resume goes on" in process.stderr.read()
    assert process.returncode == 130 and (tmp_path / "state.pth").exists()
    code, _, err = run(*words, "--steps", 300, "--resume")
    assert code == 0 and "Step 300 of 300" in err and not (tmp_path / "state.pth.resume").exists()
