"""`build --assistant`. tests/browser/page/test_assistants.py gives it the page's own export."""

import base64
import hashlib
import json

import pytest

from tests.support.adapters import random_state
from tests.support.library import file_of

STATE = file_of(random_state(), "f32")


@pytest.fixture
def assistant(model, tmp_path, packaged_site):
    data = model.read_bytes()
    files = [{"name": "a.st", "bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}]
    inside = [{"name": "../../state.safetensors", "data": base64.b64encode(STATE).decode()}]
    fields = {
        **{"format": "rwkv-web-assistant", "version": 1, "name": "Pirate", "system": "Arr."},
        "model": {"name": "a.st", "files": files},
        "state": {"name": "state.safetensors", "files": inside},
        "defaults": {"temperature": 0.5, "top_k": 3, "stop": ["\n"], "seed": 1},
    }

    def write(**changes):
        text = json.dumps(fields | changes, indent=2).replace("\n", "\r\n")
        (tmp_path / "a.json").write_text(text, "utf-8-sig", newline="")
        return tmp_path / "a.json"

    return write


def test_it_gives_the_options_that_are_left_out(rwkv_web, assistant, model, tmp_path):
    out = tmp_path / "out"
    done = rwkv_web("build", out, "--assistant", assistant(), "--model", model, "--top-k", 9)
    config = json.loads((out / "site.json").read_text())
    assert done.code == 0 and (config["title"], config["system"]) == ("Pirate", "Arr.")
    assert config["defaults"] == {"temperature": 0.5, "top_k": 9, "stop": ["\n"]}
    assert (out / config["state"]).read_bytes() == STATE and ".." not in config["state"].split("/")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, "needs the model a.st. Name its file with --model"),
        ({"model": {"name": "m", "files": [{"name": "a"}, {"name": "b"}]}}, "their folder"),
        ({"version": 2}, "not an assistant that this"),
        ({"state": {"files": [{"name": "a", "data": "?"}]}}, "not an assistant"),
        ({"defaults": {"top_p": 7}}, "top_p must be"),
        ({"defaults": {"stop": [1]}}, "stop"),
        ({"system": 5}, "system must be a string"),
    ],
)
def test_a_wrong_file_writes_nothing(rwkv_web, assistant, tmp_path, changes, words):
    done = rwkv_web("build", tmp_path / "out", "--assistant", assistant(**changes))
    assert done.code == 1 and words in done.err and not (tmp_path / "out").exists()


def test_another_model_of_the_same_name_is_refused(rwkv_web, assistant, model, tmp_path):
    (tmp_path / "a.st").write_bytes(model.read_bytes()[:-1] + b"!")
    done = rwkv_web("build", tmp_path / "out", "--assistant", assistant())
    assert done.code == 1 and "its SHA-256 differs" in done.err


def test_the_title_names_the_installed_app(rwkv_web, tmp_path):
    assert rwkv_web("build", tmp_path / "out", "--title", "我的").code == 0
    app = json.loads((tmp_path / "out/manifest.webmanifest").read_text())
    assert (app["name"], app["short_name"], app["start_url"]) == ("我的", "我的", "./")
