"""`rwkv-web chat` as a process of its own, on a pseudo-terminal and on pipes."""

import json
import os
import signal
import subprocess
import sys
import time
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest

from tests.support.weights import random_weights, save_safetensors

if sys.platform == "win32":
    pytest.skip("needs a POSIX terminal and its signals", allow_module_level=True)
import pexpect

COMMAND = ["-m", "rwkv_web", "chat", "--backend", "cpu"]
ENDLESS = ["--temperature", "0", "--max-tokens", "1000000"]
ENDLESS += ["--presence-penalty", "0", "--frequency-penalty", "0"]
PROMPT = "> "


def has_gnu_readline():
    """On macOS, Python's `readline` is often libedit."""
    return find_spec("readline") is not None and "GNU" in import_module("readline").__doc__


def allow_ctrl_c():
    """A shell starts background jobs with it ignored, and their children inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.fixture(scope="module")
def endless_model(tmp_path_factory):
    """It writes "zzz" for ever."""
    weights = random_weights("7", vocab=256)
    weights["ln_out.weight"][:] = 0
    weights["ln_out.bias"][:] = 1
    weights["head.weight"][:] = (np.arange(256) == ord("z"))[:, None]
    return str(save_safetensors(weights, tmp_path_factory.mktemp("chat") / "z.safetensors"))


@pytest.fixture
def terminal(tmp_path):
    children = []

    def start(*arguments):
        environment = {**os.environ, "TERM": "xterm", "INPUTRC": os.devnull}
        child = pexpect.spawn(
            sys.executable,
            [*COMMAND, *arguments],
            cwd=tmp_path,
            env=environment,
            encoding="utf-8",
            timeout=60,
            preexec_fn=allow_ctrl_c,
        )
        children.append(child)
        child.expect_exact(PROMPT)
        return child

    yield start
    for child in children:
        child.close(force=True)


def enter(child, keys):
    child.send(keys + "\r")
    child.expect_exact(PROMPT)
    return child.before


def leave(child, tmp_path):
    """The messages of the chat, which Ctrl-D must then end quietly."""
    child.sendline("/save chat.json")
    child.expect_exact("Saved the chat")
    child.expect_exact(PROMPT)
    child.sendeof()
    child.expect(pexpect.EOF)
    assert child.wait() == 0 and "Traceback" not in child.before
    return [m["content"] for m in json.loads((tmp_path / "chat.json").read_bytes())["messages"]]


def test_ctrl_c_stops_the_reply_and_keeps_the_chat(terminal, endless_model, tmp_path):
    child = terminal(endless_model, *ENDLESS)
    child.sendline("First")
    child.expect_exact("zzz")
    child.sendintr()
    child.expect_exact("Stopped.")
    child.expect_exact(PROMPT)
    enter(child, "/set max_tokens 5")
    enter(child, "Second")
    first, stopped, second, whole = leave(child, tmp_path)
    assert (first, set(stopped), second, whole) == ("First", {"z"}, "Second", "zzzzz")


def test_holding_ctrl_c_down_loses_nothing(terminal, endless_model, tmp_path):
    child = terminal(endless_model, *ENDLESS)
    child.sendline("First")
    child.expect_exact("zzz")
    for _ in range(200):
        child.kill(signal.SIGINT)
        time.sleep(0.0005)
    # A press that is still being handled would drop the line, so it is typed until it is answered.
    for _ in range(60):
        child.sendline("/system")
        if child.expect([pexpect.TIMEOUT, "no system prompt"], timeout=1):
            break
    child.expect_exact(PROMPT)
    assert leave(child, tmp_path)[0] == "First"


@pytest.mark.skipif(not has_gnu_readline(), reason="bracketed paste needs GNU readline")
def test_lines_can_be_edited_recalled_pasted_and_abandoned(terminal, tmp_path):
    child = terminal()
    left, up, home = "\x1b[D", "\x1b[A", "\x01"
    assert "meet you, Ada" in enter(child, f"name is Aa.{left}{left}d{home}My ")
    child.send("never mind")
    child.expect_exact("never mind")
    child.sendintr()
    child.expect_exact("/quit leaves")
    child.expect_exact(PROMPT)
    assert "not a command" in enter(child, "/oops")
    enter(child, up + up)
    enter(child, "\x1b[200~Two\nlines\x1b[201~")
    assert leave(child, tmp_path)[::2] == ["My name is Ada.", "My name is Ada.", "Two\nlines"]


@pytest.mark.parametrize(("end", "code"), [("interrupt", 130), ("stop reading", 1)])
def test_a_piped_chat_streams_and_ends_quietly(endless_model, end, code):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [sys.executable, *COMMAND, endless_model, *ENDLESS]
    with subprocess.Popen(command, **pipes, preexec_fn=allow_ctrl_c) as process:
        try:
            process.stdin.write(b"Hello\n")
            process.stdin.flush()
            assert process.stdout.read(3) == b"zzz"
            if end == "interrupt":
                process.send_signal(signal.SIGINT)
            else:
                process.stdout.close()
            assert (process.wait(timeout=60), process.stderr.read()) == (code, b"")
        finally:
            process.kill()
