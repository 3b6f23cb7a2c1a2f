"""`serve --api` as a command. tests/api has the routes and their guards."""

import asyncio
import json
import os
import socket
import sys

import openai
import pytest

import rwkv_web as library
from rwkv_web.cli.api.arguments import KEY_VARIABLE
from rwkv_web.loaded.loading import STARTER
from tests.adapters.test_releases import WEIGHTS, packed_state
from tests.support.adapters import keyed, merged, random_pairs, random_state
from tests.support.commands import fetch, running_server
from tests.support.weights import random_weights, save_pth, save_safetensors

# The openai package has deprecated its completions, which we still answer.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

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


def test_the_flags_for_replies_are_the_defaults_of_requests(packaged_site):
    options = ["--max-tokens", "7", "--temperature", "10", "--top-p", "1", "--system", "Be brief."]
    with running_server(sys.executable, "-c", COMMAND, packaged_site, *options) as url:
        client = openai.OpenAI(base_url=f"{url}v1", api_key="none", max_retries=0)
        request = {"model": "rwkv", "messages": HELLO, "seed": 0, "logit_bias": {"0": -100}}
        plain = client.chat.completions.create(**request)
        spelt_out = client.chat.completions.create(**request, temperature=10, top_p=1)
        greedy = client.chat.completions.create(**request, temperature=0, max_tokens=3)
    prompt = "System: Be brief.\n\nUser: My name is Ada.\n\nAssistant:"
    assert (plain.usage.prompt_tokens, plain.usage.completion_tokens) == (len(prompt), 7)
    assert plain.choices == spelt_out.choices
    assert greedy.usage.completion_tokens == 3
    assert not plain.choices[0].message.content.startswith(greedy.choices[0].message.content)


def test_a_state_chats_in_the_template_that_it_was_tuned_in(packaged_site, tmp_path):
    model = save_safetensors(WEIGHTS, tmp_path / "base.safetensors")
    state = tmp_path / "role.rmpack"
    state.write_bytes(packed_state(flower_template=True))
    options = ["--model", model, "--state", state]
    with running_server(sys.executable, "-c", COMMAND, packaged_site, *options) as url:
        client = openai.OpenAI(base_url=f"{url}v1", api_key="none", max_retries=0)
        for name, prompt in [
            ("base.safetensors", "User: My name is Ada.\n\nAssistant:"),
            ("role", "User✿My name is Ada.✿\nBot✿"),
        ]:
            reply = client.chat.completions.create(model=name, messages=HELLO, max_tokens=0)
            assert reply.usage.prompt_tokens == len(prompt.encode())


def test_several_models_load_on_first_use_within_the_budget(packaged_site, tmp_path):
    other = save_safetensors(random_weights("7", vocab=256), tmp_path / "other-0.1b.safetensors")
    for_starter = save_pth(random_state(3, 2, 64), tmp_path / "pirate.pth")
    options = ["--model", f"small={STARTER}", "--model", other, "--tokenizer", "bytes"]
    options += ["--state", for_starter, "--max-memory", "150MB"]
    with running_server(sys.executable, "-c", COMMAND, packaged_site, *options) as url:
        client = openai.OpenAI(base_url=f"{url}v1", api_key="none", max_retries=0)
        assert [model.id for model in client.models.list()] == ["small", "pirate", other.name]
        assert json.loads(fetch(url, "health").body) == {"status": "ok", "loaded": []}
        for asked, loaded in [
            ("other-0.1b", [other.name]),
            ("pirate.pth", ["small", "pirate"]),
            (other.name, [other.name]),
        ]:
            reply = client.completions.create(model=asked, prompt="a", max_tokens=1)
            assert reply.model == loaded[-1]
            assert json.loads(fetch(url, "health").body)["loaded"] == loaded
        reply = client.chat.completions.create(model="small", messages=HELLO)
        assert "Ada" in reply.choices[0].message.content


def test_named_loras_are_models_that_match_the_merged_ones(packaged_site, tmp_path):
    weights = random_weights("7", vocab=256)
    base = save_safetensors(weights, tmp_path / "base.safetensors")
    state = save_pth(random_state(), tmp_path / "state.pth")
    options = ["--model", base, "--tokenizer", "bytes", "--state", f"poet={state}"]
    references = {"base": (weights, None)}
    for alpha, (name, own_state) in enumerate([("pirate", None), ("poet", state)], start=7):
        pairs = random_pairs(weights, seed=alpha)
        file = save_safetensors(keyed(pairs), tmp_path / f"{name}.safetensors", "f32")
        options += ["--lora", f"{name}={file}", "--lora-alpha", alpha]
        references[name] = (merged(weights, pairs, alpha), own_state)
    request = {"prompt": "User: Hi", "echo": True, "logprobs": 0, "max_tokens": 0}

    async def reference_scores(tensors, own_state):
        file = save_safetensors(tensors, tmp_path / "merged.safetensors", "f32")
        engine = await library.load(file, backend="cpu", tokenizer="bytes", state=own_state)
        async with engine:
            return (await engine.completions.create(**request)).choices[0].logprobs.token_logprobs

    with running_server(sys.executable, "-c", COMMAND, packaged_site, *options) as url:
        assert not {"lora", "state"} & json.loads(fetch(url, "site.json").body).keys()
        client = openai.OpenAI(base_url=f"{url}v1", api_key="none", max_retries=0)
        for name, reference in references.items():
            scores = client.completions.create(model=name, **request).choices[0].logprobs
            expected = asyncio.run(reference_scores(*reference))
            assert scores.token_logprobs[1:] == pytest.approx(expected[1:], abs=1e-3)
        with pytest.raises(openai.BadRequestError, match="Name a model"):
            client.completions.create(model="base", **request, extra_body={"lora": "poet"})


def test_what_could_not_be_served_is_refused_at_the_start(rwkv_web, model, tmp_path):
    for_none = save_pth(random_state(5), tmp_path / "state.pth")
    for options, advice in [
        (["--model", tmp_path / "missing.pth"], "missing.pth"),
        (["--model", f"{STARTER.name}={model}"], "Two models are called"),
        (["--model", model, "--state", for_none], "state.pth"),
        (["--max-memory", "1MB"], "--max-memory is 1.0 MB"),
    ]:
        outcome = rwkv_web(
            "serve", "--api", "--api-key", "k", "--port", 0, "--model", STARTER, *options
        )
        assert outcome.code != 0 and advice in outcome.err


def test_the_page_alone_refuses_a_second_model(rwkv_web, packaged_site, model):
    outcome = rwkv_web("serve", "--port", 0, "--model", STARTER, "--model", model)
    assert outcome.code == 2 and "Several need --api" in outcome.err


def test_a_second_file_of_the_same_model_is_accepted(rwkv_web, packaged_site, tmp_path):
    weights = random_weights("7")
    first, second = (tmp_path / f"model-0000{number}-of-00002.safetensors" for number in (1, 2))
    shard_of = {name: first if "att" in name else second for name in weights}
    for shard in (first, second):
        save_safetensors(
            {name: weights[name] for name in weights if shard_of[name] == shard}, shard
        )
    index = {"weight_map": {name: shard.name for name, shard in shard_of.items()}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    assert rwkv_web("build", tmp_path / "site", "--model", first, "--model", second).code == 0
    assert {file.name for file in (tmp_path / "site").rglob("*.safetensors")} == {
        first.name,
        second.name,
    }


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
        ("--api --max-memory 4", "such as 500MB"),
        ("--api --lora a=1.pth --lora a=2.pth", "--lora NAME=FILE"),
        ("--lora poet=a.pth", "with a name needs --api"),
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
