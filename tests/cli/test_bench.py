"""`rwkv-web bench` reports every figure. How fast anything is, no test says."""

import json

import pytest

from rwkv_web.cli import main

QUICK = ["--prompt-tokens", "5", "--reply-tokens", "2", "--rounds", "2"]


@pytest.mark.parametrize("backend", ["cpu", pytest.param("webgpu", marks=pytest.mark.full)])
def test_json_has_every_figure(capsys, backend):
    assert main(["bench", "--json", "--backend", backend, *QUICK]) == 0
    figures = json.loads(capsys.readouterr().out)
    decode = figures["decode_tokens_per_s"]
    assert figures["backend"] == backend and 0 < decode["low"] <= decode["median"] <= decode["high"]
    assert 0.8 < figures["read_bytes_per_s"] / decode["median"] / figures["weight_bytes"] < 1
    assert figures["copy_bytes_per_s"] > 0 and figures["load_s"] > 0
    assert (figures["gpu_bytes"] is None) == (backend == "cpu")


def test_text_and_a_size_out_of_range(capsys):
    assert main(["bench", "--backend", "cpu", *QUICK]) == 0
    assert "after 5 tokens" in capsys.readouterr().out
    assert main(["bench", "--backend", "cpu", "--rounds", "0"]) == 2
    assert "rounds is a whole number from 1 to 20" in capsys.readouterr().err


def test_a_profile_lists_the_kernels_of_the_webgpu_back_end_only(capsys):
    assert main(["bench", "--profile", "--backend", "webgpu", *QUICK]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines if "Bandwidth" in line] == ["Decode", "Prefill"]
    assert sum(line.startswith("delta_rule") for line in lines) == 2
    assert main(["bench", "--profile", "--backend", "cpu", *QUICK]) == 0
    assert "Only the webgpu back end has a profile" in capsys.readouterr().out
