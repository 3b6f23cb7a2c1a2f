"""`serve --api` as a command. tests/api has the routes and their guards."""

import json
import os
import socket
import sys

import openai
import pytest

from rwkv_web.cli.api.arguments import KEY_VARIABLE
from rwkv_web.engine import STARTER
from tests.support.adapters import random_state
from tests.support.commands import fetch, running_server
from tests.support.weights import save_pth

HELLO = [{"role": "user", "content": "My name is Ada."}]
# The command, with two files for its site.
COMMAND = """
import pathlib, sys
from rwkv_web.cli.static_site import contents
from rwkv_web.cli import main
contents.SITE = pathlib.Path(sys.argv[1])
sys.exit(main(["serve", "--api", "--backend", "cpu", *sys.argv[2:]]))
"""


def test_the_page_and_the_api_share_a_port(packaged_site, tmp_path):
    state = save_pth(random_state(3, 2, 64), tmp_path / "pirate.pth")
    options = ["--model", STARTER, "--state", state, "--state", f"poet={state}"]
    with running_server(sys.executable, "-c", COMMAND, packaged_site, *options) as url:
        page = fetch(url)
        assert page.body == b"index.html"
        assert page.headers["Cross-Origin-Embedder-Policy"] == "require-corp"
        site = json.loads(fetch(url, "site.json").body)
        assert site["state"].endswith("pirate.pth")
        assert fetch(url, site["model"][0], Range="bytes=8-99").body == STARTER.read_bytes()[8:100]
        assert fetch(url, "../pirate.pth").status == 404

        client = openai.OpenAI(base_url=f"{url}v1", api_key="none", max_retries=0)
        assert [model.id for model in client.models.list()] == [STARTER.name, "pirate", "poet"]
        reply = client.chat.completions.create(model=STARTER.name, messages=HELLO)
        assert "Ada" in reply.choices[0].message.content
        # Ctrl-C does not wait for it.
        endless = client.completions.create(
            model="poet", prompt="a", max_tokens=10**6, logit_bias={"97": 100}, stream=True
        )
        next(endless)
    with pytest.raises(openai.APIError, match="disposed"):
        list(endless)


def test_the_key_and_the_allowed_names_reach_the_server(packaged_site):
    options = ["--allow-host", "Box.test", "--allow-origin", "HTTPS://app.test:443/"]
    environment = {**os.environ, KEY_VARIABLE: "right"}
    command = [sys.executable, "-c", COMMAND, packaged_site, *options]
    with running_server(*command, env=environment) as url:
        assert url.endswith("/v1")
        headers = {"Host": "box.test", "Origin": "https://app.test"}
        assert fetch(url, "v1/models", **headers).status == 401
        assert fetch(url, "v1/models", **headers, Authorization="Bearer right").status == 200
        assert fetch(url, Authorization="Bearer right").status == 404


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ("--api --host 0.0.0.0", "Give --api-key"),
        ("--api --host ::", "Give --api-key"),
        ("--api --host 0.0.0.0 --api-key=", "not empty"),
        ("--api --host localhost:80", "with no port"),
        ("--api --allow-origin *", "an origin is like"),
        ("--api --max-requests 0", "from 1 to"),
        ("--api --state a/rwkv-0.pth --state b/rwkv-0.pth", "--state NAME=FILE"),
        ("--host 0.0.0.0", "--host needs --api"),
        ("--state a.pth --state b.pth", "Several need --api"),
    ],
)
def test_a_wrong_option_is_refused_before_anything_listens(rwkv_web, monkeypatch, options, advice):
    monkeypatch.delenv(KEY_VARIABLE, raising=False)
    monkeypatch.setattr(socket.socket, "bind", lambda *_: pytest.fail("It began to listen."))
    outcome = rwkv_web("serve", *options.split())
    assert outcome.code == 2 and advice in outcome.err


def test_a_busy_port_is_named(rwkv_web):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        outcome = rwkv_web("serve", "--api", "--port", taken.getsockname()[1])
    assert outcome.code == 1 and "is in use" in outcome.err
