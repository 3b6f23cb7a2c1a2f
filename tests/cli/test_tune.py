"""`rwkv-web tune`, from a file of examples to a built site."""

import json
import shutil
import signal
import subprocess
import sys

import pytest

from rwkv_web.cli import main
from rwkv_web.engine import STARTER
from tests.cli.test_chat_terminal import allow_ctrl_c

ROWS = [{"query": text, "response": "Ahoy!"} for text in ("Hello!", "Hi")]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "chats.jsonl").write_text("\r\n\r\n".join(map(json.dumps, ROWS)), "utf-8-sig")
    return lambda *words: (main([*map(str, words)]), *capsys.readouterr())


@pytest.mark.parametrize(("method", "name"), [("state", "s.pth"), ("lora", "l.safetensors")])
def test_a_result_answers_and_is_published(run, rwkv_web, tmp_path, method, name):
    code, out, err = run("tune", "chats.jsonl", "-o", name, "--method", method, "--try", "Hello!")
    assert code == 0 and out.endswith("Before  Hello! What is your name?\nAfter   Ahoy!\n")
    assert "Step 100 of 100" in err and not (tmp_path / f"{name}.resume").exists()
    assert rwkv_web("build", tmp_path / "site", f"--{method}", tmp_path / name).code == 0
    assert method in json.loads((tmp_path / "site/site.json").read_text())


def test_a_dry_run_shows_what_is_scored_and_writes_nothing(run, tmp_path):
    code, out, _ = run("tune", "chats.jsonl", "-o", "state.pth", "--dry-run")
    assert code == 0 and r"Assistant:⟦ Ahoy!\n\nUser:⟧" in out and "of memory" in out
    assert [path.name for path in tmp_path.iterdir()] == ["chats.jsonl"]


def test_mistakes_are_found_before_any_step(run, tmp_path):
    (tmp_path / "old.pth").write_text("mine")
    (tmp_path / "base").mkdir()
    shutil.copy(STARTER, tmp_path / "base/m.safetensors")
    (tmp_path / "bad.jsonl").write_text('{"text": "a"}\n{"query": "b"}')
    for words, message in [
        (["chats.jsonl", "-o", "old.pth"], "--overwrite"),
        (["chats.jsonl", "-o", "old.pth", "--state", "old.pth", "--overwrite"], "is an input"),
        (["chats.jsonl", "-o", "new.pth", "--resume"], "no new.pth.resume"),
        (["chats.jsonl", "-o", "new.pth", "--rank", 4], "--rank belongs to a LoRA"),
        (["chats.jsonl", "-o", "new.gguf"], "written as .pth"),
        (["chats.jsonl", "-o", "new.state", "--method", "lora"], "written as .pth"),
        (["base", "chats.jsonl", "-o", "base/m.safetensors", "--overwrite"], "is an input"),
        (["bad.jsonl", "-o", "new.pth"], "line 2"),
    ]:
        code, _, err = run("tune", *words)
        assert code and message in err and "Step" not in err
    assert (tmp_path / "old.pth").read_text() == "mine" and not (tmp_path / "new.pth").exists()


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
