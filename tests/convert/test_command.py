"""`rwkv-web convert`: its arguments, what it prints, and how it ends."""

import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from rwkv_web.cli import main
from tests.convert.helpers import COMMAND, ENVIRONMENT, files_here, model
from tests.support import adapters
from tests.support.weights import random_weights, save_pth, save_safetensors


@pytest.mark.parametrize(
    ("arguments", "written"),
    [
        ("model.pth", "converted.st"),
        ("--input model.pth", "converted.st"),
        ("model.pth --to GGUF", "converted.gguf"),
        ("model.pth a/b/Out.ST", "a/b/Out.ST"),
        ("--input model.pth --output a/out.safetensors", "a/out.safetensors"),
        ("--input model.pth out.pth", "out.pth"),
        ("model.pth --output out --to fla", "out/config.json"),
        ("model.pth --to pth out", "out"),
        ("model.pth --quant nf4 --lora lora.pth --lora-alpha 2", "converted.safetensors"),
    ],
)
def test_ways_to_name_the_files(arguments, written, capsys):
    weights, _ = model("7")
    save_pth(adapters.keyed(adapters.random_pairs(weights)), "lora.pth")
    assert main(["convert", *arguments.split()]) == 0
    printed = capsys.readouterr()
    assert f"Wrote {Path(written)} (" in printed.out
    assert "Writing 100%" in printed.err
    assert Path(written).is_file()


def test_verbose_lists_each_tensor_and_quiet_only_warns(capsys):
    weights, _ = model("7", ffn=96)
    assert main(["convert", "model.pth", "--verbose"]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["blocks.1.att.w1", "[12,", "64]", "F16"] in lines
    assert len(lines) == len(weights) + 1
    assert main(["convert", "model.pth", "--to", "rwkv7c", "--quiet"]) == 0
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert printed.err.startswith("Warning: The FFN's width is 96")


@pytest.mark.parametrize(
    ("arguments", "code", "reason"),
    [
        ("", 2, "one input and one output"),
        ("model.pth a.st --output b.st", 2, "one input and one output"),
        ("model.pth --chat", 2, "run `rwkv-web chat`"),
        ("--prefix x", 2, "go together"),
        ("missing.pth", 1, "no file or folder at missing.pth"),
        ("model.pth . --to st", 1, "is a folder"),
        ("model.pth model.pth --overwrite", 1, "is an input"),
        ("model.pth new/../model.pth --overwrite", 1, "is an input"),
        ("model.pth model.pth/out.st", 1, "Cannot write"),
    ],
)
def test_mistakes(arguments, code, reason, capsys):
    model("7")
    assert main(["convert", *arguments.split()]) == code
    assert reason in capsys.readouterr().err
    assert files_here() == ["model.pth"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(
    "name", ["SIGINT", "SIGTERM", "SIGKILL", pytest.param("SIGHUP", marks=pytest.mark.full)]
)
def test_a_signal_leaves_no_half_file(name):
    number = signal.Signals[name]
    weights = random_weights("7", layers=1, vocab=256)
    table = np.tile(weights["emb.weight"], (2048, 1))
    save_safetensors(weights | {"emb.weight": table}, "in.safetensors")
    # A shell starts background jobs with Ctrl-C ignored, and their children inherit that.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    hangup = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # and `nohup` ignores this one
    arguments = [*COMMAND, "in.safetensors", "new/out.pth", "--type", "f32"]
    with subprocess.Popen(arguments, env=ENVIRONMENT, stderr=subprocess.PIPE) as run:
        signal.signal(signal.SIGINT, previous)
        signal.signal(signal.SIGHUP, hangup)
        assert run.stderr.readline().startswith(b"Writing")
        run.send_signal(number)
        assert b"Traceback" not in run.stderr.read()
    if number == signal.SIGKILL:  # Nothing can tidy up then, so the next run there does.
        assert list(Path("new").iterdir())
        assert main(["convert", str(model("7")[1]), "new/next.st"]) == 0
        assert files_here() == ["in.safetensors", "model.pth", "new", "new/next.st"]
    else:
        assert (run.returncode, files_here()) == (130, ["in.safetensors"])
