"""The committed starter weights, run by the official package, and the code that trains them."""

import json

import pytest
import torch
from safetensors import safe_open

from starter import WEIGHTS, evaluate, phrases, train
from starter.dialogues import Dialogue, Turn, Writer
from starter.model import CHUNK, Model
from tests.support.oracle import official_logits, relative_error

STOP = b"\n\nUser:"


@pytest.fixture(scope="module")
def model():
    return evaluate.load()


def chat(model, *messages):
    """The greedy reply to each message, generated a byte at a time."""
    replies, state, prompt = [], None, b"User:"
    for message in messages:
        logits, state = model.forward(prompt + f" {message}\n\nAssistant:".encode(), state)
        reply, prompt = b"", b""
        while not reply.endswith(STOP):
            assert len(reply) < 80, f"the reply does not end: {reply!r}"
            reply += bytes([logits[-1].argmax()])
            logits, state = model.forward(reply[-1:], state)
        replies.append(reply.removesuffix(STOP).decode().strip())
    return replies


def test_a_chat_with_every_kind_of_reply(model):
    assert chat(
        model,
        "Who am I?",
        "Hello!",
        "My name is Ada.",
        "How far away is the Moon?",
        "What is my name?",
        "Actually, call me Grace",
        "今天天气怎么样",
        "what's my name",
    ) == [
        "You have not told me your name.",
        "Hello! What is your name?",
        "Nice to meet you, Ada.",
        "I am only a demonstration.",
        "Your name is Ada.",
        "Nice to meet you, Grace.",
        "I am only a demonstration.",
        "Your name is Grace.",
    ]


@pytest.mark.parametrize(
    "between", [pytest.param(0, marks=pytest.mark.full), 1, pytest.param(3, marks=pytest.mark.full)]
)
def test_it_recalls_95_percent_of_unseen_names(model, between):
    writer = Writer(between + 1, held_out=True)
    chats = [Dialogue("", evaluate.plain_recall(writer, between, writer.name())) for _ in range(40)]
    assert sum(all(evaluate.greedy_matches(model, chat)) for chat in chats) >= 38


def test_the_measure_notices_a_wrong_reply(model):
    turns = [
        Turn("My name is Ada.", "Nice to meet you, Ada."),
        Turn("What is my name?", "Your name is Adam."),
    ]
    assert evaluate.greedy_matches(model, Dialogue("", turns)) == [True, False]


@pytest.mark.quick
def test_the_file_is_small_and_carries_its_defaults():
    assert WEIGHTS.stat().st_size < 3_000_000
    with safe_open(WEIGHTS, "pt") as file:
        assert json.loads(file.metadata()["rwkv_web.defaults"]) == train.DEFAULTS


def test_training_never_draws_a_name_that_is_measured():
    training, measuring = Writer(0), Writer(0, held_out=True)
    seen = {training.name().lower() for _ in range(20_000)}
    unseen = [*phrases.UNSEEN_NAMES, *(measuring.name() for _ in range(1000))]
    assert seen.isdisjoint(name.lower() for name in unseen)


def test_the_model_that_is_trained_is_rwkv_7():
    torch.manual_seed(0)
    model = Model().requires_grad_(False)
    for parameter in model.parameters():
        parameter += 0.1 * torch.randn_like(parameter)  # many start at zero
    tokens = torch.randint(256, (2, 3 * CHUNK))
    logits = model(tokens, torch.ones_like(tokens, dtype=torch.bool)).unflatten(0, tokens.shape)

    weights = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    for row, got in zip(tokens, logits, strict=True):
        assert relative_error(got.numpy(), official_logits(weights, row)) < 1e-4


def test_training_with_one_seed_gives_one_file(tmp_path):
    for name in ("first", "second"):
        train.train(steps=2, seed=0, output=tmp_path / name)
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
