"""Measure the starter model with the official `rwkv` package: python -m starter.evaluate"""

import argparse
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from safetensors.torch import load_file

from starter import WEIGHTS, phrases
from starter.dialogues import Dialogue, Turn, Writer
from tests.support.oracle import OfficialModel

SEED = 1_000_003  # any but the training seed
TURNS_BETWEEN = (0, 1, 3, 6)


def load(path: Path = WEIGHTS) -> OfficialModel:
    return OfficialModel({name: tensor.float().numpy() for name, tensor in load_file(path).items()})


def greedy_matches(model: OfficialModel, dialogue: Dialogue) -> list[bool]:
    """For each turn, whether greedy decoding gives exactly its reply and then the stop text.

    It does so if and only if each of those bytes is the likeliest after the ones before it, so
    one pass over the whole dialogue decides.
    """
    pieces = dialogue.pieces()
    logits, _ = model.forward(b"".join(text for text, _ in pieces))
    likeliest = bytes(logits.argmax(-1).tolist())
    matches = []
    start = 0
    for text, by_model in pieces:
        if by_model:
            matches.append(likeliest[start - 1 : start - 1 + len(text)] == text)
        start += len(text)
    return matches


def plain_recall(writer: Writer, between: int, name: str) -> list[Turn]:
    """A name and, after `between` other turns, the question, both in their plainest wording."""
    return [
        Turn(f"My name is {name}.", phrases.NAME_REPLY.format(name)),
        *(writer.aside() for _ in range(between)),
        Turn("What is my name?", phrases.RECALL_REPLY.format(name)),
    ]


def varied_recall(writer: Writer, between: int, name: str) -> list[Turn]:
    """The same, in any of the wordings that training uses."""
    asides = [writer.aside() for _ in range(between)]
    return [writer.introduction(name), *asides, writer.question(name)]


def score(model: OfficialModel, chats: Iterable[list[Turn]], writer: Writer) -> str:
    """The share of chats in which every reply is right."""
    faultless = [all(greedy_matches(model, Dialogue(writer.system(), turns))) for turns in chats]
    return f"{sum(faultless) / len(faultless):.1%}"


def report(model: OfficialModel, count: int) -> Iterator[list[str]]:
    """Rows of figures, each figure from `count` chats."""
    writer = Writer(SEED, held_out=True)
    names: dict[str, Callable[[], str]] = {
        "real": lambda: writer.pick(phrases.UNSEEN_NAMES),
        "invented": writer.name,
    }
    for wording, recall in (("Plain", plain_recall), ("Varied", varied_recall)):
        for kind, name in names.items():
            figures = [
                score(model, (recall(writer, between, name()) for _ in range(count)), writer)
                for between in TURNS_BETWEEN
            ]
            yield [f"{wording} wording, {kind} names", *figures]

    others: dict[str, Callable[[], list[Turn]]] = {
        "A changed name": lambda: [
            writer.introduction(writer.name()),
            *varied_recall(writer, 1, writer.name()),
        ],
        "The question with no name given": lambda: [writer.aside(), writer.question(None)],
        "A greeting": lambda: [writer.greeting()],
        "Anything else": lambda: [writer.other()],
    }
    for title, write_turns in others.items():
        yield [title, score(model, (write_turns() for _ in range(count)), writer)]


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the starter model.")
    parser.add_argument("--weights", type=Path, default=WEIGHTS)
    parser.add_argument("--chats", type=int, default=100, help="how many for each figure")
    arguments = parser.parse_args()
    print(f"Chats with every reply right; recall with {TURNS_BETWEEN} turns between")
    for row in report(load(arguments.weights), arguments.chats):
        print(" | ".join(row), flush=True)


if __name__ == "__main__":
    main()
