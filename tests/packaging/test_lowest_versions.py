"""The commands work with the lowest version of each dependency that pyproject.toml allows."""

import json
import os
import re
import subprocess
import sys
import tomllib
import venv

import pytest

from rwkv_web.loaded.loading import STARTER
from tests.convert.llama_files import VOCAB, random_llama, save_llama
from tests.support.browser import ROOT
from tests.support.commands import fetch, running_server
from tests.support.hub import running_hub

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
LOWEST_PYTHON = PROJECT["requires-python"].removeprefix(">=")
GREETING = [{"role": "user", "content": "My name is Ada."}]
ANSWER = "Nice to meet you, Ada."

pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(
        not sys.version.startswith(f"{LOWEST_PYTHON}."),
        reason=f"the lowest versions may have wheels only for Python {LOWEST_PYTHON}",
    ),
]


def pinned_to_lowest(requirement):
    """Such as "wgpu==0.33" for "wgpu>=0.33,<0.34". A requirement with no lower bound fails."""
    name, version = re.match(r"([^<>=;]+)>=([\w.]+)", requirement).groups()
    return f"{name}=={version}"


class Installation:
    """The checkout's code, in an environment that has only its dependencies and one extra."""

    def __init__(self, folder, extra):
        requirements = PROJECT["dependencies"] + PROJECT["optional-dependencies"][extra]
        pins = [pinned_to_lowest(requirement) for requirement in requirements]
        venv.create(folder)
        pip = [sys.executable, "-m", "pip", "--python", folder]
        subprocess.run([*pip, "install", "--quiet", "--no-compile", *pins], check=True)
        python = folder / ("Scripts/python" if sys.platform == "win32" else "bin/python")
        self.command = [python, "-m", "rwkv_web"]

    @property
    def environment(self):
        return os.environ | {"PYTHONPATH": str(ROOT / "py")}

    def run(self, *arguments, typed=""):
        """The standard output of a command that must succeed."""
        done = subprocess.run(
            [*self.command, *map(str, arguments)],
            input=typed,
            env=self.environment,
            capture_output=True,
            encoding="utf-8",
        )
        assert done.returncode == 0, done.stderr
        return done.stdout


@pytest.fixture(scope="module")
def lowest(tmp_path_factory):
    return Installation(tmp_path_factory.mktemp("lowest"), extra="gpu")


@pytest.mark.parametrize("backend", ["cpu", "webgpu"])
def test_a_converted_model_is_downloaded_and_chats(lowest, backend, tmp_path):
    model = tmp_path / "model.safetensors"
    lowest.run("convert", STARTER, model)
    with running_hub() as hub:
        url = hub.plain_url(model.name, model.read_bytes())
        answer = lowest.run("chat", url, "--backend", backend, typed="My name is Ada.")
    assert answer.strip() == ANSWER
    assert url in lowest.run("downloads")


def test_tuning(lowest, tmp_path):
    data = tmp_path / "story.txt"
    data.write_text("Once upon a time there was a model.")
    state = tmp_path / "state.pth"
    lowest.run("tune", data, "-o", state, "--steps", 2, "--backend", "cpu")
    assert json.loads(lowest.run("info", state, "--json"))["kind"] == "tuned state"


@pytest.mark.parametrize("options", [[], ["--api", "--backend", "cpu"]], ids=["page", "api"])
def test_serving(lowest, options):
    command = [*lowest.command, "serve", "--model", STARTER, *options]
    with running_server(*command, env=lowest.environment) as url:
        model = json.loads(fetch(url, "site.json").body)["model"][0]
        part = fetch(url, model, Range="bytes=8-99")
        assert (part.status, part.body) == (206, STARTER.read_bytes()[8:100])
        assert fetch(url, model, If_None_Match=part.headers["ETag"]).status == 304
        if options:
            request = json.dumps({"messages": GREETING})
            reply = json.loads(fetch(url, "v1/chat/completions", "POST", request).body)
            assert reply["choices"][0]["message"]["content"] == ANSWER
            request = json.dumps({"messages": GREETING, "stream": True})
            events = fetch(url, "v1/chat/completions", "POST", request).body
            assert events.endswith(b"data: [DONE]\n\n")


def test_the_extra_llama(tmp_path):
    """It installs an old PyTorch, which takes several gigabytes."""
    import sentencepiece

    save_llama(random_llama(), tmp_path / "7B/model.bin")
    text = ["the quick brown fox jumps over the lazy dog", "a user talks to an assistant"]
    with (tmp_path / "tokenizer.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(text), model_writer=file, vocab_size=VOCAB, model_type="bpe"
        )
    lowest = Installation(tmp_path / "environment", extra="llama")
    assert "Assistant: " in lowest.run("convert", tmp_path / "7B/model.bin", "--chat", typed="Hi\n")
