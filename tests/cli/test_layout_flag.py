"""`--layout` of `build` and `serve`, for a state whose file does not show its layout."""

import asyncio
import json
import sys

import openai
import pytest

from rwkv_web import load
from tests.cli.test_serve_api import COMMAND
from tests.support.adapters import random_state
from tests.support.commands import fetch, running_server
from tests.support.library import file_of

pytestmark = pytest.mark.usefixtures("packaged_site")

REQUEST = {"prompt": "Hello", "max_tokens": 1, "temperature": 0, "logprobs": 0}


@pytest.fixture
def state(tmp_path):
    """A state for the starter. It is all f16, as web-rwkv's are, but is not named as they are."""
    path = tmp_path / "role.safetensors"
    path.write_bytes(file_of(random_state(3, 2, 64), "f16"))
    return path


def test_build_publishes_the_file_with_its_layout(rwkv_web, state, tmp_path):
    site = tmp_path / "site"
    assert rwkv_web("build", site, "--state", state, "--layout", "web-rwkv").code == 0
    config = json.loads((site / "site.json").read_text())
    assert config["layout"] == "web-rwkv"
    assert (site / config["state"]).read_bytes() == state.read_bytes()


async def first_logprob(state, layout):
    async with await load(backend="cpu", state=state, layout=layout) as engine:
        reply = await engine.completions.create(**REQUEST)
    return reply.choices[0].logprobs.token_logprobs[0]


@pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")
def test_the_api_reads_the_state_in_that_layout(packaged_site, state):
    options = ["--state", state, "--layout", "web-rwkv"]
    with running_server(sys.executable, "-c", COMMAND, packaged_site, *options) as url:
        assert json.loads(fetch(url, "site.json").body)["layout"] == "web-rwkv"
        client = openai.OpenAI(base_url=f"{url}v1", api_key="none", max_retries=0)
        reply = client.completions.create(model="role", **REQUEST)
    served = reply.choices[0].logprobs.token_logprobs[0]
    assert served == pytest.approx(asyncio.run(first_logprob(state, "web-rwkv")), abs=1e-5)
    assert served != pytest.approx(asyncio.run(first_logprob(state, "canonical")), abs=1e-3)


def test_it_is_refused_where_it_would_reach_a_second_state(rwkv_web, state):
    states = ["--state", state, "--state", "other.st"]
    outcome = rwkv_web("serve", "--api", *states, "--layout", "canonical")
    assert outcome.code == 2
    assert "--layout is for one model with one state" in outcome.err
