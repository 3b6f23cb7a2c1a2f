"""`rwkv-web chat` at the edges of a text: its stop, and its vocabulary."""

import io

import pytest

from tests.support.weights import random_weights, save_safetensors


@pytest.fixture
def ask(rwkv_web, monkeypatch):
    def run(line, *arguments):
        monkeypatch.setattr("sys.stdin", io.StringIO(line))
        return rwkv_web("chat", "--backend", "cpu", *map(str, arguments))

    return run


def test_a_reply_cut_inside_its_stop_shows_none_of_it(ask):
    assert ask("My name is Priya.", "--max-tokens", 30).out == "Nice to meet you, Priya.\n"


def test_a_guessed_tokenizer_is_announced(ask, tmp_path):
    path = save_safetensors(random_weights("7", width=32, vocab=133), tmp_path / "m.safetensors")
    assert "read as bytes" in ask("", path).err
    assert ask("", path, "--tokenizer", "Bytes").err == ""
