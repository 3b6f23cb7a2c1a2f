"""`rwkv-web info` on models. test_trainers_files.py has adapters and states."""

import json

import numpy as np
import pytest

from tests.support.weights import random_weights, save_safetensors

pytestmark = pytest.mark.quick


def test_json_gives_the_shape(rwkv_web, model):
    outcome = rwkv_web("info", model, "--json")
    info = json.loads(outcome.out)
    assert outcome.code == 0
    shape = [info[key] for key in ("version", "layers", "width", "head_size", "vocab")]
    assert shape == ["7", 2, 64, 16, 150]
    assert info["parameters"] == sum(tensor.size for tensor in random_weights("7").values())
    assert info["file_bytes"] == model.stat().st_size


def test_the_table_names_the_file_and_version(rwkv_web, model):
    lines = rwkv_web("info", model).out.splitlines()
    assert model.name in lines[0]
    assert any(line.startswith("Model") and "RWKV-7" in line for line in lines)


def test_a_tensor_name_cannot_steer_the_terminal(rwkv_web, tmp_path):
    weights = random_weights("7") | {"extra\x1b[2J": np.zeros(4, np.float32)}
    outcome = rwkv_web("info", save_safetensors(weights, tmp_path / "odd.st"))
    assert r"extra\x1b[2J" in outcome.out


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "no file"), (b"", "empty"), (b"<!DOCTYPE html><html>", "page")]
)
def test_a_wrong_file_exits_with_1_and_one_line(rwkv_web, tmp_path, content, cause):
    file = tmp_path / "model.pth"
    if content is not None:
        file.write_bytes(content)
    outcome = rwkv_web("info", file)
    assert (outcome.code, outcome.out, outcome.err.count("\n")) == (1, "", 1)
    assert cause in outcome.err.replace(str(tmp_path), "")
