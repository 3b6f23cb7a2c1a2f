"""Measure the starter model with the official `rwkv` package: python -m starter.evaluate"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from safetensors.torch import load_file

from starter import WEIGHTS, phrases
from starter.dialogues import Dialogue, Turn, Writer
from tests.support.oracle import OfficialModel

SEED = 1_000_003  # any but the training seed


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
    matches, start = [], 0
    for text, by_model in pieces:
        if by_model:
            matches.append(likeliest[start - 1 : start - 1 + len(text)] == text)
        start += len(text)
    return matches


def recall(writer: Writer, between: int, name: str | None = None) -> list[Turn]:
    name = name or writer.name()
    asides = [writer.aside() for _ in range(between)]
    return [writer.introduction(name), *asides, writer.question(name)]


def real_name(writer: Writer, between: int) -> list[Turn]:
    return recall(writer, between, writer.pick(phrases.UNSEEN_NAMES))


def changed_name(writer: Writer) -> list[Turn]:
    return [writer.introduction(writer.name()), *recall(writer, between=1)]


def tasks() -> Iterator[tuple[str, Callable[[Writer], list[Turn]]]]:
    for between in (0, 1, 3, 6, 20):
        yield f"Invented name, {between} turns between", partial(recall, between=between)
    for between in (0, 1, 3, 6):
        yield f"Real name, {between} turns between", partial(real_name, between=between)
    yield "Changed name", changed_name
    yield "Question with no name given", lambda writer: [writer.aside(), writer.question(None)]
    yield "Greeting", lambda writer: [writer.greeting()]
    yield "Anything else", lambda writer: [writer.other()]


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the starter model.")
    parser.add_argument("--weights", type=Path, default=WEIGHTS)
    parser.add_argument("--chats", type=int, default=200, help="how many for each task")
    arguments = parser.parse_args()
    model = load(arguments.weights)
    writer = Writer(SEED, held_out=True)

    print("| Task | Chats with every reply right |\n| --- | --- |")
    for title, write_turns in tasks():
        chats = [Dialogue(writer.system(), write_turns(writer)) for _ in range(arguments.chats)]
        right = sum(all(greedy_matches(model, chat)) for chat in chats)
        print(f"| {title} | {right / len(chats):.1%} |", flush=True)


if __name__ == "__main__":
    main()
