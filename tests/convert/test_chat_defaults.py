"""A model's own defaults and a tune's chat template reach the output, and other programs."""

import json
import re
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import gguf
import jinja2
import pytest
import torch
from safetensors.numpy import save_file

import rwkv_web
from rwkv_web import convert
from rwkv_web.loaded.loading import STARTER
from rwkv_web.text.templates import TEMPLATES, THINKING, ChatMessage, render_chat
from tests.convert.helpers import llama_program
from tests.support import adapters
from tests.support.commands import fetch
from tests.support.weights import random_weights

OWN_DEFAULTS = {
    "template": "world",
    "thinking": "quick",
    "temperature": 0.25,
    "top_p": 0.75,
    "top_k": 7,
    "presence_penalty": 0.5,
}
CHATS = [
    [("user", "Hello!")],
    [("system", "Be brief."), ("user", " a\r\n\r\n\r\nUser: b ✿ 你好 {{ 1 }}\n")],
    [("system", " "), ("user", ""), ("assistant", ""), ("user", "Well?")],
    [("user", "a"), ("assistant", "<think>b</think>\nc\n\nd</think>"), ("user", "e")],
]


def save_with_defaults(tensors, name, **defaults):
    save_file(tensors, name, {"rwkv_web.defaults": json.dumps({"version": 1, **defaults})})
    return name


async def defaults_of(path, **options):
    async with await rwkv_web.load(path, backend="cpu", **options) as engine:
        return engine.info.defaults


async def gguf_fields(vocab=256, **defaults):
    weights = random_weights("7", vocab=vocab, width=32, layers=1)
    await convert(save_with_defaults(weights, "in.safetensors", **defaults), "out.gguf")
    fields = gguf.GGUFReader("out.gguf").fields
    return {key: field.contents() for key, field in fields.items() if len(field.data) == 1}


def as_dicts(chat):
    return [{"role": role, "content": content} for role, content in chat]


def our_prompt(chat, template, thinking="off"):
    prompt = render_chat([ChatMessage(*turn) for turn in chat], TEMPLATES[template], thinking)
    tag_end = "" if thinking == "off" else ">"  # which our own prompt leaves to the model
    return "".join(prompt.sections) + prompt.ending + tag_end


@contextmanager
def llama_server(path):
    """Runs llama-server with only a model and a port, and gives a function that posts to it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}/"

    def post(route, request):
        response = fetch(url, route, "POST", json.dumps(request), Content_Type="application/json")
        assert response.status == 200, response.body
        return json.loads(response.body)

    def is_ready():
        with suppress(ConnectionError):
            return fetch(url, "health").status == 200
        return False

    command = [llama_program("llama-server"), "-m", path, "--port", str(port)]
    with Path("server.log").open("w") as log:
        server = subprocess.Popen(command, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + 120
        while not is_ready():
            is_starting = server.poll() is None and time.monotonic() < deadline
            assert is_starting, Path("server.log").read_text()[-2000:]
            time.sleep(0.1)
        yield post
    finally:
        server.kill()
        server.wait()


@pytest.mark.quick
@pytest.mark.parametrize("to", ["st", "st-0.6.8", "pth", "safetensors", "fla", "gguf", "saved"])
async def test_a_models_defaults_are_read_back(to):
    source = save_with_defaults(random_weights("7", vocab=256), "in.safetensors", **OWN_DEFAULTS)
    await convert(source, "out", to=to)
    assert (await defaults_of("out")).items() >= OWN_DEFAULTS.items()


async def test_a_pth_holds_its_defaults_outside_the_state_dict():
    weights = random_weights("7")
    await convert(save_with_defaults(weights, "in.safetensors", **OWN_DEFAULTS), "out.pth")
    assert torch.load("out.pth", weights_only=True).keys() == weights.keys()


async def test_a_format_with_no_place_for_defaults_says_so():
    result = await convert(STARTER, "out.bin", to="rwkv7c")
    assert any("no place for the chat template" in warning for warning in result.warnings)


@pytest.mark.parametrize("kind", ["lora", "state"])
async def test_a_tunes_template_replaces_the_models(kind):
    weights = random_weights("7", vocab=256)
    source = save_with_defaults(weights, "in.safetensors", **OWN_DEFAULTS)
    if kind == "lora":
        tensors = adapters.keyed(adapters.random_pairs(weights))
        options = {"lora": [{"source": "tune.pth", "alpha": 1}]}
    else:
        tensors = adapters.random_state()
        options = {"state": "tune.pth"}
    save_with_defaults(tensors, "tune.safetensors", template="instruction", temperature=9)
    await convert("tune.safetensors", "tune.st")
    await convert("tune.st", "tune.pth")

    expected = OWN_DEFAULTS | {"template": "instruction"}
    for to in ("pth", "saved"):
        await convert(source, to, to=to, **options)
        assert (await defaults_of(to)).items() >= expected.items()


async def test_transformers_reads_the_defaults_of_a_folder():
    from transformers import GenerationConfig

    source = save_with_defaults(random_weights("7"), "in.safetensors", **OWN_DEFAULTS)
    await convert(source, "own", to="fla")
    config = GenerationConfig.from_pretrained("own")
    assert (config.do_sample, config.temperature, config.top_k) == (True, 0.25, 7)
    template = jinja2.Template(Path("own/chat_template.jinja").read_text(encoding="utf-8"))
    prompt = template.render(messages=as_dicts(CHATS[0]), add_generation_prompt=True)
    assert prompt == "User: Hello!\n\nAssistant: <think></think>"
    await convert(STARTER, "starter", to="fla")
    assert GenerationConfig.from_pretrained("starter").do_sample is False


async def test_a_gguf_states_the_sampling_defaults_in_llama_cpps_keys():
    fields = await gguf_fields(**OWN_DEFAULTS)
    assert {key: value for key, value in fields.items() if ".sampling." in key} == {
        gguf.Keys.General.SAMPLING_TEMP: 0.25,
        gguf.Keys.General.SAMPLING_TOP_P: 0.75,
        gguf.Keys.General.SAMPLING_TOP_K: 7,
    }
    result = await convert("in.safetensors", "again.gguf")
    assert result.warnings[0].endswith("Give it --presence-penalty 0.5.")


@pytest.mark.quick
@pytest.mark.parametrize("template", TEMPLATES)
async def test_the_jinja_template_renders_what_we_render(template):
    text = (await gguf_fields(template=template, thinking="full"))["tokenizer.chat_template"]
    jinja = jinja2.Template(text)

    def render(chat, **switches):
        return jinja.render(messages=as_dicts(chat), add_generation_prompt=True, **switches)

    for chat in CHATS:
        assert render(chat) == our_prompt(chat, template, "full")
        assert render(chat, enable_thinking=False) == our_prompt(chat, template, "quick")
        for thinking in THINKING:
            assert render(chat, thinking=thinking) == our_prompt(chat, template, thinking)


@pytest.mark.parametrize(
    ("template", "end"), [("flower", "✿"), pytest.param("chat", "\n\n", marks=pytest.mark.full)]
)
async def test_llama_server_renders_the_template_and_knows_the_end_of_a_turn(template, end):
    fields = await gguf_fields(vocab=65536, template=template)
    with llama_server("out.gguf") as post:
        for chat in CHATS:
            rendered = post("apply-template", {"messages": as_dicts(chat)})["prompt"]
            assert rendered == our_prompt(chat, template)
        tokens = post("tokenize", {"content": end})["tokens"]
    assert tokens == [fields["tokenizer.ggml.eot_token_id"]]


async def test_the_starter_chats_in_llama_server():
    await convert(STARTER, "starter.gguf")
    messages = []
    with llama_server("starter.gguf") as post:
        for question in ("My name is Ada.", "What is my name?"):
            messages.append({"role": "user", "content": question})
            (choice,) = post("v1/chat/completions", {"messages": messages})["choices"]
            assert choice["finish_reason"] == "stop"
            messages.append(choice["message"])
    answers = [message["content"].strip() for message in messages[1::2]]
    assert answers == ["Nice to meet you, Ada.", "Your name is Ada."]


async def test_the_starter_chats_in_llama_cli():
    await convert(STARTER, "starter.gguf")
    done = subprocess.run(
        [llama_program("llama-cli"), "-m", "starter.gguf"],
        input=b"My name is Ada.\nWhat is my name?\n/exit\n",
        capture_output=True,
        check=True,
        timeout=120,
    )
    # Each reply follows a spinner that backspaces have erased, and precedes a line of timings.
    answers = re.findall(r"([^\x08\n]*)\n+\[ Prompt:", done.stdout.decode().replace("\r", ""))
    assert answers == ["Nice to meet you, Ada.", "Your name is Ada."]
