"""`rwkv-web chat` with piped input, in this process."""

import asyncio
import io
import json

import pytest

from rwkv_web import DeviceLostError, load
from rwkv_web.backends.cpu.backend import CpuBackend
from rwkv_web.loaded.loading import STARTER
from tests.support.adapters import keyed, random_pairs, random_state
from tests.support.weights import random_weights, save_safetensors

ADA = [
    {"role": "user", "content": "My name is Ada."},
    {"role": "assistant", "content": "Nice to meet you, Ada."},
]
SAVED = {"format": "rwkv-web-chat", "version": 1, "messages": ADA}
ASK = "What is my name?"


@pytest.fixture
def chat(rwkv_web, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(lines, *arguments):
        data = lines if isinstance(lines, bytes) else "\n".join(lines).encode()
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data), newline="\n"))
        return rwkv_web("chat", "--backend", "cpu", *arguments)

    return run


@pytest.fixture
def saved(tmp_path):
    def messages(name="chat.json"):
        return json.loads((tmp_path / name).read_bytes())["messages"]

    return messages


@pytest.fixture
def script(monkeypatch):
    """Makes any model with the byte tokenizer write the given text, and then end."""

    def set_text(text):
        tokens = iter([*text.encode(), 0])
        monkeypatch.setattr("rwkv_web.text.sampling.Sampler.pick", lambda *_: next(tokens))

    return set_text


def test_each_line_is_a_turn_and_only_answers_are_printed(chat):
    outcome = chat(["My name is Ada.", "", "  ", ASK])
    assert (outcome.code, outcome.err) == (0, "")
    assert ["Ada" in line for line in outcome.out.splitlines()] == [True, True]


def test_input_as_windows_saves_it_gives_the_same_chat(chat):
    lines = ["/set max_tokens 99", '"""', "My name", 'is Ada."""', ASK, "/QUIT", "Hello"]
    clean = chat(lines)
    assert (clean.code, len(clean.out.splitlines())) == (0, 2)
    assert chat("\r\n".join(lines).encode("utf-8-sig")) == clean


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
def test_input_with_a_byte_order_mark_is_read_by_it(chat, saved, encoding):
    assert chat("你好\r\n/save chat.json\r\n".encode(encoding), "--max-tokens", 1).code == 0
    assert saved()[0]["content"] == "你好"


@pytest.mark.parametrize(
    "line",
    [
        "你好".encode("gbk"),
        "café".encode("latin-1"),
        "Hi".encode("utf-16-le"),
        b'"""one\n\xfftwo"""',
        b"/system \xff",
    ],
)
def test_input_that_is_not_utf8_never_reaches_the_model(chat, saved, line):
    outcome = chat(line + b"\nMy name is Ada.\n/save chat.json")
    assert outcome.code == 1 and "is not UTF-8" in outcome.err
    assert saved() == ADA


def test_input_cut_inside_a_character_is_refused(chat):
    for data in ("你".encode()[:-1], "Hi".encode("utf-16")[:-1]):
        outcome = chat(data)
        assert (outcome.code, outcome.out) == (1, "") and "is not UTF-8" in outcome.err


def test_redirected_output_is_utf8_whatever_the_code_page(chat, script, monkeypatch):
    """Windows gives a redirected stream its code page, such as 1252."""
    streams = {name: io.TextIOWrapper(io.BytesIO(), "cp1252") for name in ("stdout", "stderr")}
    for name, stream in streams.items():
        monkeypatch.setattr(f"sys.{name}", stream)
    script(">想</think>你é")
    chat(["Hello"], "--thinking", "full")
    written = {name: stream.buffer.getvalue().decode().strip() for name, stream in streams.items()}
    assert written == {"stdout": "你é", "stderr": "想"}


def test_a_reply_cut_inside_its_stop_shows_none_of_it(chat):
    assert chat(["My name is Priya."], "--max-tokens", 30).out == "Nice to meet you, Priya.\n"


def test_a_tokenizer_that_was_only_inferred_is_announced(chat, tmp_path):
    path = save_safetensors(random_weights("7", width=32, vocab=133), tmp_path / "m.safetensors")
    assert "read as bytes" in chat([], path).err
    assert chat([], path, "--tokenizer", "Bytes").err == ""


def test_no_input_is_no_error(chat):
    assert vars(chat([])) == {"code": 0, "out": "", "err": ""}


def test_a_message_may_span_lines_or_start_with_a_slash(chat, saved):
    lines = ['"""one', "  /two", '"""', "//three", '"""/quit"""', "/save chat.json"]
    assert chat(lines, "--max-tokens", 1).code == 0
    asked = [message["content"] for message in saved() if message["role"] == "user"]
    assert asked == ["one\n  /two", "/three", "/quit"]


def test_every_option_reaches_the_engine(chat, tmp_path, saved):
    weights = random_weights("7", vocab=256)
    model = save_safetensors(weights, tmp_path / "model.safetensors")
    lora = save_safetensors(keyed(random_pairs(weights)), tmp_path / "lora.safetensors")
    state = save_safetensors(random_state(), tmp_path / "state.safetensors")
    request = {"template": "instruction", "max_tokens": 24, "seed": 5, "temperature": 1.5}
    request |= {"top_p": 0.9, "top_k": 40, "min_p": 0.01, "repetition_penalty": 1.1}
    request |= {"presence_penalty": 0.3, "frequency_penalty": 0.2, "penalty_decay": 0.9}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in request.items()]
    flags += ["--lora", lora, "--lora-alpha", 8, "--state", state, "--quant", "INT8"]
    outcome = chat(["Hi", "/save chat.json"], model, *flags, "--system", "Be brief.")

    async def expected():
        adapters = [{"source": lora, "alpha": 8}]
        options = {"lora": adapters, "state": state, "quant": "int8", "backend": "cpu"}
        async with await load(model, **options) as engine:
            return await engine.chat.completions.create(messages=saved()[:2], **request)

    assert outcome.code == 0 and saved()[0] == {"role": "system", "content": "Be brief."}
    assert saved()[2] == asyncio.run(expected())["choices"][0]["message"]


def test_a_retry_replaces_the_reply_with_another_even_under_a_seed(chat, saved):
    lines = ["Hello", "/save first.json", "/retry", "/save chat.json"]
    hot = ["--seed", 1, "--temperature", 5, "--top-p", 1, "--max-tokens", 12]
    outcome = chat(lines, *hot)
    assert len(saved()) == 2 and saved()[1] != saved("first.json")[1]
    assert chat(["Hello", "/retry"], *hot).out == outcome.out


@pytest.mark.parametrize("command", ["/reset", "/undo"])
def test_forgetting_keeps_the_system_prompt(chat, saved, command):
    outcome = chat(["/system Be kind.", "My name is Ada.", command, ASK, "/save chat.json"])
    assert "Ada" not in outcome.out.splitlines()[1]
    assert [message["content"] for message in saved()[:-1]] == ["Be kind.", ASK]


def test_settings_can_be_changed_and_shown(chat):
    outcome = chat(["/set Max-Tokens=3", "/set", "Hello", "/help"])
    assert len(outcome.out.strip()) <= 3 and "reached max_tokens" in outcome.err
    assert "max_tokens          3\n" in outcome.err and "/retry" in outcome.err


def test_a_thought_is_shown_apart_and_saved(chat, script, saved):
    script(">Hmm.</think>Yes.")
    outcome = chat(["Hello", "/save chat.json"], "--thinking", "full")
    assert (outcome.out, outcome.err) == ("Yes.\n", "Hmm.\n")
    assert saved()[1] == {"role": "assistant", "content": "Yes.", "reasoning_content": "Hmm."}


def test_a_model_cannot_steer_the_terminal(chat, script, saved):
    text = "a\x1b]0;title\x07\x9b2J\b\u202e\r\n\t好\u3000👩\u200d🔬"
    script(text)
    outcome = chat(["Hello", "/save chat.json"])
    assert outcome.out == "a\\x1b]0;title\\x07\\x9b2J\\x08\\u202e\n\t好\u3000👩\u200d🔬\n"
    assert saved()[1]["content"] == text


def test_a_file_cannot_steer_the_terminal(chat, tmp_path):
    system = {"role": "system", "content": "\x1b[2J"}
    (tmp_path / "chat.json").write_text(json.dumps([system, *ADA]))
    (tmp_path / "bad.json").write_text(json.dumps([{**system, "\x1b[2J": 1}]))
    outcomes = [chat(["/load chat.json", "/system", "/load bad.json"]), chat([], "\x1b[2J.pth")]
    assert [outcome.err.count("\\x1b[2J") for outcome in outcomes] == [2, 1]
    assert not any("\x1b" in outcome.err for outcome in outcomes)


@pytest.mark.parametrize(
    "data",
    [
        json.dumps(SAVED).encode(),
        json.dumps(SAVED, indent=2).replace("\n", "\r\n").encode("utf-8-sig") + b"\r\n\r\n",
        json.dumps(SAVED).encode("utf-16"),
        json.dumps(ADA).encode(),
    ],
    ids=["clean", "bom-crlf", "utf-16", "bare-list"],
)
def test_a_saved_chat_goes_on(chat, tmp_path, data):
    file = tmp_path / "my chat.json"
    file.write_bytes(data)
    outcome = chat(['/load "my chat.json"', ASK, "/save"])
    assert outcome.code == 0 and "Ada" in outcome.out
    reply = {"role": "assistant", "content": outcome.out.strip()}
    messages = [*ADA, {"role": "user", "content": ASK}, reply]
    assert json.loads(file.read_bytes()) == {**SAVED, "messages": messages}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (None, "No such file"),
        (b"", "not a saved chat"),
        (b"\x80\x02\xff", "not UTF-8"),
        ('[{"role": "user", "content": "绿茶"}]'.encode("gbk"), "is not UTF-8"),
        (json.dumps(SAVED).encode()[:-9], "not a saved chat"),
        (b"[" * 100_000, "not a saved chat"),
        (json.dumps({**SAVED, "version": 2}).encode(), "version 2"),
        (b'{"format": "rwkv-web-chats"}', "rwkv-web-chats"),
        (b"{}", "messages is missing"),
        (b'[{"role": "robot", "content": "x"}]', "messages[0].role"),
        (b'[{"role": "system", "content": "x"}]', "only a system prompt"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_and_loses_nothing(chat, tmp_path, data, cause):
    if data is not None:
        (tmp_path / "bad.json").write_bytes(data)
    outcome = chat(["My name is Ada.", "/load bad.json", ASK])
    assert outcome.code == 1 and "bad.json" in outcome.err and cause in outcome.err
    assert "Ada" in outcome.out.splitlines()[1]


def test_saving_never_replaces_the_model(chat, tmp_path):
    model = tmp_path / "model.safetensors"
    model.write_bytes(STARTER.read_bytes())
    outcome = chat(["Hello", "/save! new/../model.safetensors"], model)
    assert outcome.code == 1 and "is an input" in outcome.err
    assert model.read_bytes() == STARTER.read_bytes()


def test_saving_replaces_another_chat_only_when_told_to(chat, saved):
    lines = ["My name is Ada.", "/save chat.json", "/reset", "Hello"]
    outcome = chat([*lines, "/save new/../chat.json"])
    assert outcome.code == 1 and "/save!" in outcome.err and saved()[0] == ADA[0]
    assert chat(["Hello", "/save! chat.json"]).code == 0 and saved()[0]["content"] == "Hello"


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        ("/retyr", 2, "not a command"),
        ("/reset all", 2, "not a command"),
        ("/save", 2, "Name the file"),
        ("/load", 2, "Name the file"),
        ("/load a\0b", 2, "NUL"),
        ("/save .", 1, "folder"),
        ("/set heat 1", 2, "temperature"),
        ("/set top_p", 2, "a name and a value"),
        ("/set top_p 0,5", 2, "0 to 1"),
        pytest.param("a" * 2_000_001, 2, "2,000,000", id="huge"),
    ],
)
def test_a_mistake_is_named_and_the_chat_goes_on(chat, line, code, cause):
    outcome = chat(["My name is Ada.", line, ASK])
    assert outcome.code == code and cause in outcome.err
    assert "Ada" in outcome.out.splitlines()[1]


@pytest.mark.parametrize("line", ["/retry", "/undo", "/save chat.json"])
def test_an_empty_chat_says_so(chat, line):
    outcome = chat([line])
    assert outcome.code == 2 and "no message yet" in outcome.err


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["missing.pth"], 1, "missing.pth"),
        (["missing.pth", "--temperature", "hot"], 2, "--temperature"),
        (["--top-p", "nan"], 2, "0 to 1"),
        (["--max-tokens", "1.5"], 2, "whole number"),
        (["--template", "alpaca"], 2, "instruction"),
        (["--tokenizer", "world"], 2, "256"),
        (["--state", "missing.pth"], 1, "missing.pth"),
    ],
)
def test_a_wrong_option_ends_it_before_any_message(chat, arguments, code, cause):
    outcome = chat(["Hello"], *arguments)
    assert (outcome.code, outcome.out) == (code, "") and cause in outcome.err


def test_a_retry_recovers_from_a_lost_device(chat, monkeypatch):
    step, lost = CpuBackend.step, []

    async def first_device_fails(backend, *arguments):
        lost.append(backend)
        if backend is lost[0]:
            raise DeviceLostError("Lost.")
        return await step(backend, *arguments)

    monkeypatch.setattr(CpuBackend, "step", first_device_fails)
    outcome = chat(["My name is Ada.", "/retry"])
    assert "/retry" in outcome.err and "Ada" in outcome.out
