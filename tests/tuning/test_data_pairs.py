"""Preference data in each trainer's format, and the system prompt that chats can be given."""

import json
from contextlib import suppress

import pytest

from rwkv_web import FileError, OptionError
from rwkv_web.sources import MemorySource
from rwkv_web.tuning.datasets.reader import DatasetReader
from rwkv_web.tuning.datasets.split import read_split
from tests.support.examples import chat, jsonl, taught
from tests.tuning.test_data_rows import named, parts, reply, sharegpt, user

pytestmark = pytest.mark.quick

PAIR = {"prompt": "Q", "chosen": "A", "rejected": "B"}
A, B = "[ A\n\nUser:]", "[ B\n\nUser:]"
SYSTEM = {"role": "system", "content": "S"}


async def compared(engine, examples, **options):
    """Each pair's prompt, chosen side and rejected side, with the scored parts [in brackets]."""
    preview = await engine.preview_examples(examples, **options)
    assert preview.pairs == preview.examples
    return [
        tuple(
            "".join(f"[{part.text}]" if part.scored else part.text for part in side)
            for side in (pair.parts, pair.chosen, pair.rejected)
        )
        for pair in preview.shown
    ]


@named(
    {
        "strings": PAIR,
        "capitals": {"Prompt": "Q", "CHOSEN": "A", "Rejected": "B"},
        "conversational": {"prompt": [user("Q")], "chosen": [reply("A")], "rejected": [reply("B")]},
        "implicit prompt": {"chosen": chat("Q", "A"), "rejected": chat("Q", "B")},
        "ultrafeedback": {
            "prompt": "Q",
            "prompt_id": "7f",
            "chosen": chat("Q", "A"),
            "rejected": chat("Q", "B"),
            "messages": chat("Q", "A"),
            "score_chosen": 8.5,
            "score_rejected": 3,
        },
        "prompt and whole chats": {
            "prompt": [user("Q")],
            "chosen": chat("Q", "A"),
            "rejected": chat("Q", "B"),
        },
        "string prompt": {"prompt": "Q", "chosen": [reply("A")], "rejected": [reply("B")]},
        "ratings": PAIR | {"chosen-rating": 5, "rejected_model": "m", "chosen_score": 1},
        "hh-rlhf": {
            side: f"\n\nHuman: Q\n\nAssistant: {PAIR[side]}" for side in ("chosen", "rejected")
        },
        "hh-rlhf, split": {"prompt": "Human: Q\n\nAssistant:", "chosen": " A", "rejected": " B"},
        "hh-rlhf, with CRLF": {
            side: f"Human: Q\r\n\r\nAssistant: {PAIR[side]}" for side in ("chosen", "rejected")
        },
        "hh-rlhf, with its prompt again": {
            key: f"\n\nHuman: Q\n\nAssistant:{text}"
            for key, text in {"prompt": "", "chosen": " A", "rejected": " B"}.items()
        },
        "RWKV's template": PAIR | {"prompt": "User: Q\n\nAssistant:"},
        "a thinking switch": PAIR | {"prompt": "Q\n", "enable_thinking": False},
        "orca": {"system": "", "question": "Q", "chosen": "A", "rejected": "B"},
        "alpaca": {"instruction": "Q", "input": "", "chosen": "A", "rejected": "B"},
        "older alpaca": {"instruction": "Q", "input": "", "output": ["A", "B"]},
        "sharegpt": {
            **sharegpt(("human", "Q")),
            "chosen": {"from": "gpt", "value": "A"},
            "rejected": {"from": "gpt", "value": "B"},
        },
        "LLaMA-Factory v1": {
            f"{side}_messages": [
                user(parts(text="Q"), loss_weight=0.0),
                reply(parts(text=PAIR[side]), loss_weight=1.0),
            ]
            for side in ("chosen", "rejected")
        },
        "ms-swift": {"messages": chat("Q", "A"), "rejected_response": "B"},
        "ms-swift's chats": {"messages": chat("Q", "A"), "rejected_messages": chat("Q", "B")},
        "ms-swift's columns": {"query": "Q", "response": "A", "rejected_response": "B"},
        "OpenAI": {
            "input": {"messages": [user("Q")], "tools": [], "parallel_tool_calls": True},
            "preferred_output": [reply("A")],
            "non_preferred_output": [reply("B")],
        },
    }
)
async def test_one_pair_in_every_format(row, starter):
    file = MemorySource(jsonl([row]).replace("}\n", "}\r\n\r\n").encode("utf-8-sig"), "d.jsonl")
    assert await compared(starter, file) == [("User: Q\n\nAssistant:", A, B)]
    assert (await starter.preview_examples([row])).warnings == []


@named(
    {
        "explicit": {"prompt": [SYSTEM, *chat("P", "R", "Q")], "chosen": "A", "rejected": "B"},
        "implicit": {
            side: [SYSTEM, *chat("P", "R", "Q", PAIR[side])] for side in ("chosen", "rejected")
        },
        "alpaca": {
            "system": "S",
            "history": [["P", "R"]],
            "instruction": "Q",
            "output": ["A", "B"],
        },
    }
)
async def test_the_replies_of_a_prompt_are_only_read(row, starter):
    prompt = "System: S\n\nUser: P\n\nAssistant: R\n\nUser: Q\n\nAssistant:"
    assert await compared(starter, [row], system="Unused") == [(prompt, A, B)]


async def test_texts_that_run_on_are_joined_as_they_are(starter):
    rows = [
        {"prompt": "The sky is", "chosen": " blue.", "rejected": " green."},
        {"chosen": "The sky is blue.", "rejected": "The sky is green."},
        {"prompt": "Sky:\n", "chosen": "blue", "rejected": "green"},
        {"prompt": [1, 65], "chosen": [66], "rejected": [67, 68]},
        {"prompt_ids": [65], "chosen_ids": [66], "rejected_ids": [67]},
        {
            **{"chosen_input_ids": [65, 66, 67], "rejected_input_ids": [65, 66, 68, 0]},
            **{"chosen_labels": [-100, -100, 67], "rejected_labels": [-100, -100, 68, -100]},
            **{"chosen_attention_mask": [1, 1, 1], "rejected_attention_mask": [1, 1, 1, 0]},
        },
    ]
    assert await compared(starter, rows, system="Unused") == [
        ("The sky is", "[ blue.␃]", "[ green.␃]"),
        ("The sky is ", "[blue.␃]", "[green.␃]"),
        ("Sky:\n", "[blue␃]", "[green␃]"),
        ("\x01A", "[B]", "[CD]"),
        ("A", "[B]", "[C]"),
        ("AB", "[C]", "[D]"),
    ]


async def test_an_inputs_plain_strings_are_all_read_alike(starter):
    questions = [PAIR, PAIR | {"prompt": "Q \n"}, PAIR]
    assert await compared(starter, questions) == [("User: Q\n\nAssistant:", A, B)] * 3
    texts = [{"prompt": "So", "chosen": text, "rejected": " no"} for text in (",", " a", " b")]
    assert (await compared(starter, texts))[0] == ("So", "[,␃]", "[ no␃]")
    for rows, reading in [(questions, "read as a question"), (texts, "joined as they are")]:
        (warning,) = (await starter.preview_examples(rows)).warnings
        assert reading in warning


@pytest.mark.parametrize(
    ("row", "key"),
    [
        (PAIR | {"rejected_tools": '[{"name": "clock"}]'}, "rejected_tools"),
        (PAIR | {"chosen_reasoning": "Hm"}, "chosen_reasoning"),
        ({side: json.dumps(chat("Q", PAIR[side])) for side in ("chosen", "rejected")}, "chosen"),
        ({"input": "Name a colour.", "output": ["Red", "Blue"]}, "output"),
    ],
)
async def test_a_row_that_would_teach_something_else_is_refused(row, key, starter):
    with pytest.raises(OptionError, match=f"Its key {key} "):
        await starter.preview_examples([row])


@pytest.mark.parametrize(
    ("rejected", "thinking", "expected"),
    [
        (reply(""), "off", ("Assistant:", A, "[\n\nUser:]")),
        (reply("B", finish_reason="length"), "off", ("Assistant:", A, "[ B]")),
        (
            reply("", reasoning="Hm", finish_reason="length"),
            "off",
            ("Assistant:", A, "[ <think>Hm]"),
        ),
        (
            reply("B", reasoning="Hm"),
            "quick",
            ("Assistant: <think", "[></think>\nA\n\nUser:]", "[>Hm</think>\nB\n\nUser:]"),
        ),
    ],
    ids=["empty", "cut short", "cut short in its thought", "one has a thought"],
)
async def test_unusual_replies_share_their_prompt(rejected, thinking, expected, starter):
    ((prompt, *sides),) = await compared(
        starter, [PAIR | {"rejected": rejected}], thinking=thinking
    )
    assert (prompt.removeprefix("User: Q\n\n"), *sides) == expected


async def test_a_call_is_compared_with_words(starter):
    tools = [{"type": "function", "function": {"name": "clock", "parameters": {"type": "object"}}}]
    call = reply(tool_calls=[{"type": "function", "function": {"name": "clock", "arguments": {}}}])
    row = {"prompt": [user("Q")], "chosen": [call], "rejected": [reply("B")], "tools": tools}
    ((prompt, chosen, rejected),) = await compared(starter, [row])
    assert [prompt + chosen] == await taught(
        starter, [{"messages": [user("Q"), call], "tools": tools}]
    )
    assert "clock" in prompt and "clock" in chosen and rejected == B


async def test_pairs_that_teach_nothing_are_left_out_with_the_reason(starter):
    rows = [
        PAIR,
        PAIR | {"rejected": "A"},
        PAIR | {"chosen": "x" * 30 + "A", "rejected": "x" * 30 + "B"},
        PAIR | {"prompt": "Q" * 40},
        PAIR | {"weight": 0},
        PAIR | {"rejected": "B" * 40},
    ]
    preview = await starter.preview_examples(rows, max_length=40)
    assert (preview.pairs, preview.skipped, preview.cut) == (2, 4, 1)
    _, empty, same, same_start = preview.warnings
    assert "nothing to score" in empty and "examples[3], examples[4]." in empty
    assert "same chosen and rejected reply, and was left out: examples[1]." in same
    assert "reply in the first 40 tokens" in same_start and "higher `max_length`" in same_start
    with pytest.raises(OptionError, match=r"nothing to score.*same chosen and rejected"):
        await starter.preview_examples(rows[1:2])


@pytest.mark.parametrize("rows", [[PAIR, {"text": "Hi"}], [{"text": "Hi"}, PAIR]])
async def test_pairs_and_ordinary_examples_do_not_mix(rows, starter):
    with pytest.raises(FileError, match=r"d\.jsonl mixes pairs .* line 2 is the first"):
        await starter.preview_examples(MemorySource(jsonl(rows).encode(), "d.jsonl"))


async def test_no_odd_value_crashes_the_reader(starter):
    values = [True, 1.5, "", " ", [], [None], [[]], [{}], [1], ["a"], {}, {"a": 1}, [user("Q")]]
    keys = ["prompt", "chosen", "rejected", "input", "messages", "history", "output", "system"]
    for row in (PAIR, {"chosen": chat("Q", "A"), "rejected": chat("Q", "B")}):
        for changed in (row | {key: value} for key in keys for value in values):
            with suppress(OptionError):
                assert len(await compared(starter, [changed])) == 1


@pytest.mark.parametrize(
    "pair_of",
    [
        lambda n, other: {"prompt": f"Q{n}", "chosen": f"A{other}", "rejected": f"B{other}"},
        lambda n, other: {"chosen": f"Q{n:02}: abc", "rejected": f"Q{n:02}: {'ab'[:other]}!"},
    ],
    ids=["with a prompt", "with only a common start"],
)
async def test_the_pairs_of_one_prompt_are_held_out_together(pair_of, starter):
    rows = [pair_of(n, other) for other in range(3) for n in range(10, 30)]
    data = await read_split(DatasetReader(starter.loaded), rows, None, held_out=True)
    assert (len(data.training), len(data.held_out), data.held_out_prompts) == (48, 12, 4)
    trained, held_out = (
        {bytes(pair.chosen.tokens.tolist()).partition(b"Q")[2][:2] for pair in pairs}
        for pairs in (data.training, data.held_out)
    )
    assert len(held_out) == 4 and trained.isdisjoint(held_out)


def export(choices):
    messages = [
        {"id": "q", "parent": None, "role": "user", "content": "Q"},
        {"id": "a", "parent": "q", "role": "assistant", "content": "A, and more", "ending": "stop"},
    ]
    stored = {"system": "Later", "leaf": "a", "messages": messages, "choices": choices}
    contents = {"format": "rwkv-web-chats", "version": 2, "chats": [stored]}
    return MemorySource(json.dumps(contents).encode(), "chats.json")


async def test_the_pages_export_gives_its_chats_or_its_choices(starter):
    rejected = [
        {"id": "b", "content": "B", "ending": "stop"},
        {"id": "c", "content": "C", "ending": "length"},
        {"id": "d", "content": "D", "ending": "stop", "leftOut": True},
    ]
    chosen = {"id": "a", "content": "A", "ending": "stop"}
    choices = [{"system": "S", "chosen": chosen, "rejected": rejected}]
    prompt = "System: S\n\nUser: Q\n\nAssistant:"
    pairs = await compared(starter, export(choices), choices=True)
    assert pairs == [(prompt, A, B), (prompt, A, "[ C]")]
    assert await taught(starter, export(choices)) == [
        "System: Later\n\nUser: Q\n\nAssistant:[ A, and more\n\nUser:]"
    ]
    with pytest.raises(FileError, match="hold no choice"):
        await starter.tune(export([]), beta=0.1)


async def test_system_is_for_each_chat_that_has_none(starter):
    plain = {"query": "Q", "response": "A"}
    rows = [plain, {"messages": chat("Q", "A")}, plain | {"system": "Own"}, {"text": "Hi"}]
    turn = f"\n\nUser: Q\n\nAssistant:{A}"
    expected = [f"System: S{turn}", f"System: S{turn}", f"System: Own{turn}", "H[i␃]"]
    assert await taught(starter, rows, system="S") == expected
    assert await compared(starter, [PAIR], system="S") == [
        ("System: S\n\nUser: Q\n\nAssistant:", A, B)
    ]

    for examples, system, found in [
        (rows, "S", (3, None)),
        (rows, "Own", (3, "Own")),
        (rows[:2], None, (2, "")),
        (rows[3:], "S", (0, None)),
    ]:
        preview = await starter.preview_examples(examples, system=system)
        assert (preview.chats, preview.system) == found
