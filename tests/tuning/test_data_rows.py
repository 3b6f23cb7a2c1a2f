"""Rows in each trainer's format: what they teach, and which keys refuse them."""

import json

import pytest

from rwkv_web import FileError, OptionError
from rwkv_web.sources import MemorySource
from tests.support.examples import chat, jsonl, taught

pytestmark = pytest.mark.quick

QUESTION = "你好, who are you?"
ANSWER = "Ada.\n\nAsk me anything."


def user(content, **keys):
    return {"role": "user", "content": content, **keys}


def reply(content=None, **keys):
    return {"role": "assistant", "content": content, **keys}


def sharegpt(*turns):
    return {"conversations": [{"from": speaker, "value": text} for speaker, text in turns]}


def parts(**values):
    """Content as LLaMA-Factory's second generation writes it."""
    return [{"type": kind, "value": value} for kind, value in values.items()]


def named(cases):
    return pytest.mark.parametrize("row", cases.values(), ids=cases)


@named(
    {
        "messages": {"messages": chat(QUESTION, ANSWER)},
        "bare messages": chat(QUESTION, ANSWER, "An open question is not learnt."),
        "messages as a string": {"messages": json.dumps(chat(QUESTION, ANSWER))},
        "capitals": {"Messages": chat(QUESTION, ANSWER, roles=("User", "ASSISTANT"))},
        "text parts": chat([{"type": "text", "text": QUESTION}], parts(text=ANSWER)),
        "a refusal": [user(QUESTION), reply(refusal=ANSWER)],
        "sharegpt": sharegpt(("human", QUESTION), ("gpt", ANSWER)),
        "ms-swift's pairs": {"conversation": [{"human": QUESTION, "assistant": ANSWER}]},
        "alpaca": {"instruction": QUESTION, "input": "", "output": ANSWER, "text": "Below is..."},
        "pandas": {"instruction": QUESTION, "input": float("nan"), "output": ANSWER},
        "query": {"query": QUESTION, "response": ANSWER, "history": [], "system": None},
        "typed": {"Query ": f" {QUESTION}\r\n", "Response": ANSWER.replace("\n", "\r\n") + " "},
        "blank instruction": {"instruction": "", "query": QUESTION, "response": ANSWER},
        "asked twice": {"prompt": QUESTION, "question": QUESTION, "answer": ANSWER},
        "a short answer beside": {"problem": QUESTION, "response": ANSWER, "answer": "Ada"},
        "trl": {"prompt": [user(QUESTION)], "completion": [reply(ANSWER)]},
        "a reply in its own column": {"messages": [user(QUESTION)], "response": ANSWER},
        "a copy of the prompt": {"prompt": QUESTION, "messages": chat(QUESTION, ANSWER)},
        "a copy of the chat": {
            "messages": chat(QUESTION, ANSWER),
            **sharegpt(("human", QUESTION), ("gpt", ANSWER)),
        },
        "good feedback": {"query": QUESTION, "response": ANSWER, "label": True, "kto_tag": "true"},
        "neutral values": {
            "messages": [user(QUESTION, weight=0), reply(ANSWER, loss=True, tool_calls=[])],
            "images": [],
            "rejected_response": None,
            "tools": "",
            "weight": 1.0,
            "chat_template_kwargs": {"custom_instructions": "", "xml_tools": []},
        },
        "metadata": {
            "id": 7,
            "source": "web",
            "reward_score": 0.5,
            "_dataset_name": "mine",
            "extra_info": '{"seen": 1}',
            "messages": [user(QUESTION, name="Bo", timestamp=1), reply(ANSWER, message_id="m")],
        },
    }
)
async def test_every_spelling_of_a_chat_teaches_the_same(row, starter):
    rows = [row, row]
    expected = f"User: {QUESTION}\n\nAssistant:[ {ANSWER}\n\nUser:]"
    for examples in (rows, jsonl(rows).encode(), json.dumps(rows, indent=2).encode()):
        assert await taught(starter, examples) == [expected, expected]
    assert not (await starter.preview_examples(rows)).warnings


@named(
    {
        **{
            key: [user("A"), reply("a", **{key: value}), *chat("B", "b")]
            for key, value in [
                ("weight", 0),
                ("loss", False),
                ("loss_scale", 0.0),
                ("loss_weight", 0.0),
                ("train", "FALSE"),
                ("finish_reason", "length"),
            ]
        },
        "in TRL's prompt": {"prompt": chat("A", "a", "B"), "completion": [reply("b")]},
        "the last round": {"messages": chat("A", "a", "B", "b"), "loss_scale": "last_round"},
    }
)
async def test_a_reply_that_is_marked_is_read_and_not_learnt(row, starter):
    expected = "User: A\n\nAssistant: a\n\nUser: B\n\nAssistant:[ b\n\nUser:]"
    assert await taught(starter, [row]) == [expected]


async def test_a_row_of_weight_zero_is_left_out(starter):
    preview = await starter.preview_examples([{"text": "ab", "weight": 0}, {"text": "cd"}])
    assert (preview.skipped, [each.place for each in preview.shown]) == (1, ["examples[1]"])


@named(
    {
        "reasoning_content": [user("Q"), reply("A", reasoning_content="Hm.")],
        "thinking": [user("Q"), reply("A", thinking="Hm.")],
        "reasoning": [user("Q"), reply("A", reasoning="Hm.")],
        "tags": chat("Q", "<think>Hm.</think> A"),
        "a part": chat("Q", parts(reasoning="Hm.", text="A")),
        "a message of its own": [user("Q"), reply("<think>Hm.</think>\n"), reply("A")],
        "a channel": [user("Q"), reply("Hm.", channel="analysis"), reply("A", channel="final")],
        "a column": {"question": "Q", "reasoning": "Hm.", "answer": "A"},
        "before a reply that is not learnt": [
            *[user("Q"), reply("A", thinking="Hm.")],
            *[user("More?"), reply("No.", weight=0)],
        ],
    }
)
async def test_every_spelling_of_a_thought_teaches_the_same(row, starter):
    expected = "User: Q\n\nAssistant:[ <think>Hm.</think>\nA\n\nUser:]"
    assert await taught(starter, [row]) == [expected]


@pytest.mark.parametrize(
    ("last", "thinking", "ending"),
    [
        (reply("c"), "off", "[ c"),
        (reply("c"), "quick", " <think></think[>\nc"),
        (reply("c", reasoning_content="hm"), "full", " <think[>hm</think>\nc"),
        (reply("c", reasoning_content="hm"), "quick", " <think[>hm</think>\nc"),
    ],
)
async def test_only_the_last_reply_keeps_its_thought(last, thinking, ending, starter):
    system = {"role": "system", "content": "Be\n\nbrief."}
    row = [system, user("A"), reply("a", reasoning_content="dropped"), user("C"), last]
    history = "System: Be\nbrief.\n\nUser: A\n\nAssistant:[ a\n\nUser:] C\n\n"
    assert await taught(starter, [row], thinking=thinking) == [
        f"{history}Assistant:{ending}\n\nUser:]"
    ]


@pytest.mark.parametrize(
    ("keys", "prompt"),
    [
        ({"chat_template_kwargs": {"enable_thinking": True}}, "Q\n\nAssistant: <think[>"),
        ({"reasoning": "on"}, "Q\n\nAssistant: <think[>"),
        ({"enable_thinking": False}, "Q\n\nAssistant:[ <think>"),
        ({"reasoning_effort": "high"}, "Q (think a lot)\n\nAssistant: <think[>"),
    ],
)
async def test_a_row_may_switch_thinking(keys, prompt, starter):
    row = {"messages": chat("Q", "<think>Hm.</think>A"), **keys}
    assert await taught(starter, [row]) == [f"User: {prompt}Hm.</think>\nA\n\nUser:]"]


TOOL = {"name": "tide", "description": "High water", "parameters": {"type": "object"}}
WRAPPED_TOOL = {"type": "function", "function": TOOL}
BREST, CORK = ({"name": "tide", "arguments": {"port": port}} for port in ("Brest", "Cork"))
TOOLS_PROMPT = (
    'System: Tools:\n[{"name":"tide","description":"High water","parameters":{"type":"object"}}]\n'
    "Return only a JSON function call.\n\nUser: When?\n\nAssistant:"
)


def encoded(call, times=1):
    """The call, with its arguments as a string of JSON."""
    arguments = call["arguments"]
    for _ in range(times):
        arguments = json.dumps(arguments)
    return {**call, "arguments": arguments}


def tool_chat(*middle, **row):
    return {"messages": [user("When?"), *middle, reply("Soon.")], **(row or {"tools": [TOOL]})}


def result(content, role="tool", **keys):
    return {"role": role, "content": content, **keys}


@named(
    {
        "openai": tool_chat(
            reply(tool_calls=[{"id": "c", "type": "function", "function": encoded(BREST)}]),
            result("9", tool_call_id="c"),
            tools=[WRAPPED_TOOL],
            parallel_tool_calls=False,
        ),
        "openai's functions": tool_chat(
            reply(function_call=encoded(BREST)),
            result("9", "function", name="tide"),
            functions=[TOOL],
        ),
        "encoded twice": tool_chat(reply(tool_calls=[encoded(BREST, 2)]), result("9")),
        "hugging face": tool_chat(
            reply(tool_calls=[{"type": "function", "function": BREST}]),
            result(9, name="tide"),
            tools=[{"type": "function", "function": TOOL | {"return": {"type": "string"}}}],
        ),
        "ms-swift": tool_chat(
            result(json.dumps(BREST), "tool_call"),
            result("9", "tool_response"),
            tools=[json.dumps(WRAPPED_TOOL)],
        ),
        "llama-factory": sharegpt(
            ("human", "When?"),
            ("function_call", f"<tool_call>{json.dumps(BREST)}</tool_call>"),
            ("observation", "9"),
            ("gpt", "Soon."),
        )
        | {"tools": json.dumps([TOOL])},
        "llama-factory's parts": tool_chat(
            reply(parts(tool_call=json.dumps(BREST)), loss_weight=1.0),
            result(parts(text="9"), loss_weight=0.0),
        ),
    }
)
async def test_every_spelling_of_a_call_teaches_the_same(row, starter):
    call = '[ ```json\n{"name":"tide","arguments":{"port":"Brest"}}\n```\n\nUser:]'
    ending = " Function output:\n9\n\nAssistant:[ Soon.\n\nUser:]"
    assert await taught(starter, [row]) == [TOOLS_PROMPT + call + ending]


@named(
    {
        "by order": tool_chat(reply(tool_calls=[BREST, CORK]), result("9"), result("10")),
        "by id": tool_chat(
            reply(tool_calls=[{"id": "b", "function": BREST}, {"id": "c", "function": CORK}]),
            result("10", tool_call_id="c"),
            result("9", tool_call_id="b"),
        ),
        "a message for each": tool_chat(
            *[result(json.dumps(call), "tool_call") for call in (BREST, CORK)],
            *[result(text, "tool_response") for text in ("9", "10")],
        ),
        "a list in one message": tool_chat(
            result(json.dumps([BREST, CORK]), "function_call"), result("9"), result("10")
        ),
    }
)
async def test_calls_made_together_are_one_reply_with_results_in_their_order(row, starter):
    calls = json.dumps([BREST, CORK], separators=(",", ":"))
    results = " Function output:\n9\n\nUser: Function output:\n10\n\nAssistant:[ Soon.\n\nUser:]"
    expected = f"{TOOLS_PROMPT}[ ```json\n{calls}\n```\n\nUser:]{results}"
    assert await taught(starter, [row]) == [expected]


@named(
    {
        "ms-swift": [reply("<think>Hm.</think>\n"), result(json.dumps(BREST), "tool_call")],
        "llama-factory": [result(f"<think>Hm.</think>{json.dumps(BREST)}", "function_call")],
        "hugging face": [reply(thinking="Hm.", tool_calls=[BREST])],
    }
)
async def test_a_chat_may_end_with_a_thought_and_a_call(row, starter):
    call = json.dumps(BREST, separators=(",", ":"))
    expected = f"{TOOLS_PROMPT}[ <think>Hm.</think>\n```json\n{call}\n```\n\nUser:]"
    rows = [{"messages": [user("When?"), *row], "tools": [TOOL]}]
    assert await taught(starter, rows) == [expected]


async def test_a_result_may_follow_words_and_tools_may_be_switched_off(starter):
    row = sharegpt(("human", "Q"), ("gpt", "Wait."), ("observation", {"a": 1}), ("gpt", "One."))
    assert await taught(starter, [row | {"tools": [TOOL], "tool_choice": "none"}]) == [
        'User: Q\n\nAssistant:[ Wait.\n\nUser:] Function output:\n{"a": 1}\n\n'
        "Assistant:[ One.\n\nUser:]"
    ]


async def test_templates_histories_and_the_parts_of_a_question(starter):
    row = {"instruction": "Add.", "input": "40 2", "output": 42}
    assert await taught(starter, [row], template="instruction") == [
        "Instruction: Add.\n\nInput: 40 2\n\nResponse:[ 42\n\nInstruction:]"
    ]
    row |= {"history": [["A", "a"]], "system": "S"}
    assert await taught(starter, [row], template="world") == [
        "System: S\n\nUser: A\n\nAssistant:[ a\n\n]User: Add.\n40 2\n\nAssistant:[ 42\n\n]"
    ]
    assert await taught(starter, [row], template="flower") == [
        "System✿S✿\nUser✿A✿\nBot✿[a✿]\nUser✿Add.\n40 2✿\nBot✿[42✿]"
    ]
    row = {"question": "Why?", "context": "So.", "instruction": "Say.", "system_prompt": "Be."}
    assert await taught(starter, [row | {"answer": "Yes"}]) == [
        "System: Be.\n\nUser: Say.\nSo.\nWhy?\n\nAssistant:[ Yes\n\nUser:]"
    ]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"text": "abcd", "label": 0, "tokens": 4}, "a[bcd␃]"),
        ({"messages": [reply("abcd")]}, "a[bcd␃]"),
        ({"tokens": list(b"abcd")}, "a[bcd]"),
        ({"input_ids": list(b"abcd"), "labels": [-100, -100, 99, 100]}, "ab[cd]"),
        ({"input_ids": list(b"abcd"), "completion_mask": [0, 0, 0, 1]}, "abc[d]"),
        ({"input_ids": list(b"  abc"), "attention_mask": [0, 0, 1, 1, 1]}, "a[bc]"),
    ],
)
async def test_texts_and_token_ids(row, expected, starter):
    assert await taught(starter, [row]) == [expected]


async def test_a_column_of_unknown_meaning_is_reported(starter):
    preview = await starter.preview_examples(
        [{"query": "Q", "response": "A", "hint": "H", "id": 1}]
    )
    assert preview.warnings == ["These keys of the rows are no part of what is learnt: hint."]


def with_row_keys(**keys):
    return {"messages": chat("Q", "A"), **keys}


def with_reply_keys(**keys):
    return [user("Q"), reply("A", **keys)]


REFUSED = [
    ({"prompt": "Q", "chosen": "A", "rejected": None}, "chosen", "no pair"),
    ({"prompt": "Q", "rejected": "B"}, "rejected", "half of a pair"),
    ({"chosen_messages": chat("Q", "A")}, "chosen_messages", "no pair"),
    ({"input": {}, "preferred_output": [reply("A")]}, "preferred_output", "no pair"),
    ({"instruction": "Q", "output": ["A", "B", "C"]}, "output", "several replies"),
    ({"chosen": chat("Q", "A"), "rejected": chat("R", "B")}, "rejected", "not replies to one"),
    ({"prompt": "R", "chosen": chat("Q", "A"), "rejected": chat("Q", "B")}, "prompt", "lacks"),
    ({"messages": chat("Q", "C"), "chosen": "A", "rejected": "B"}, "messages", "must end with"),
    ({"chosen": "Yes", "rejected": "No"}, "prompt", "do not begin alike"),
    ({"chosen": [reply("A")], "rejected": [reply("B")]}, "prompt", "Add one"),
    ({"prompt": [], "chosen": [1], "rejected": [2]}, "prompt", "needs a token"),
    ({"prompt": "Q", "chosen": [1], "rejected": [2]}, "prompt", "list of token ids"),
    ({"prompt": "Q", "chosen": "A", "rejected": "B", "images": ["a.jpg"]}, "images", "only text"),
    ({"prompt": "Q", "completion": "A", "label": False}, "label", "reply to avoid"),
    (with_row_keys(label=0), "label", "reply to avoid"),
    (with_row_keys(kto_tag="False"), "kto_tag", "reply to avoid"),
    (with_row_keys(extra_info='{"kto_labels": false}'), "kto_labels", "reply to avoid"),
    ({"prompt": "Q", "completions": ["A"], "labels": [True]}, "completions", "reward model"),
    (with_row_keys(negative_messages=[[user("B")]]), "negative_messages", "embedding"),
    (with_row_keys(images=["a.jpg"]), "images", "only text"),
    (with_row_keys(audio_path="a.wav"), "audio_path", "only text"),
    (with_reply_keys(audio={"id": "a"}), "audio", "only text"),
    (chat([{"type": "image_url", "image_url": {"url": "a"}}], "A"), "type", "is image_url"),
    (chat("Q", [{"type": "text", "text": "A", "loss": False}]), "loss", "could change"),
    (with_reply_keys(weight=0.5), "weight", "must be 1"),
    (with_reply_keys(loss_scale=2), "loss_scale", "must be 1"),
    (with_reply_keys(loss=False, weight=1), "loss", "contradicts weight"),
    (with_reply_keys(type="reasoning"), "type", "content part"),
    (with_row_keys(reasoning="Hm."), "reasoning", "could change"),
    (with_reply_keys(masked=True), "masked", "could change"),
    (with_reply_keys(reasoning="a", thinking="b"), "thinking", "second thought"),
    ([user("Q", loss_weight=1.0), reply("A")], "loss_weight", "no reply"),
    ([*chat("Q", "A"), result(BREST, "tool_call", loss=False)], "loss", "one reply"),
    (with_row_keys(loss_scale="react"), "loss_scale", "last_round"),
    (with_row_keys(sample_weight=3), "sample_weight", "could change"),
    (with_row_keys(documents=[{"text": "D"}]), "documents", "could change"),
    (
        with_row_keys(chat_template_kwargs={"model_identity": "Bo"}),
        "model_identity",
        "could change",
    ),
    (with_reply_keys(loss_type="none"), "loss_type", "could change"),
    (with_reply_keys(_mask=True), "_mask", "could change"),
    (with_row_keys(_weight=0), "_weight", "could change"),
    (with_row_keys(_system="S"), "_system", "could change"),
    (with_row_keys(response_prefix="P"), "response_prefix", "could change"),
    (with_row_keys(**sharegpt(("human", "Q"), ("gpt", "B"))), "conversations", "messages lacks"),
    ({"prompt": [user("Q")], "output": [reply("A")], "answer": "B"}, "answer", "another reply"),
    (with_row_keys(output="B"), "output", "messages lacks"),
    ({"query": "Q", "response": "A", "solution": "B"}, "solution", "another reply"),
    ({"query": "Q", "text": "A"}, "query", "text lacks"),
    ({"text": "T", "system": "S"}, "system", "could change"),
    ({"text": "T", "Text": "U"}, "text", "twice"),
    ({"prompt": chat("Q", "A"), "completion": [reply("B")]}, "prompt", "inside a reply"),
    (with_reply_keys(tool_calls=[{"name": "f", "arguments": "{"}]), "arguments", "JSON object"),
    (with_row_keys(tools=[TOOL | {"examples": ["x"]}]), "examples", "could change"),
    (
        tool_chat(reply(tool_calls=[BREST | {"id": "b"}]), result("9", tool_call_id="x")),
        "tool_call_id",
        "not the id of a call",
    ),
    ({"input_ids": [1, 2], "labels": [2, 3]}, "labels", "differs"),
    ({"input_ids": [1, 2], "seq_lengths": [1, 1]}, "seq_lengths", "could change"),
]


@pytest.mark.parametrize(("row", "key", "cause"), REFUSED, ids=[key for _, key, _ in REFUSED])
async def test_a_key_that_cannot_be_applied_refuses_its_row_by_name(row, key, cause, starter):
    file = MemorySource(jsonl([{"text": "fine"}, row]).encode(), "d.jsonl")
    with pytest.raises(FileError, match=f"In d.jsonl, line 2 .*{key}.*{cause}") as refusal:
        await starter.preview_examples(file)
    assert refusal.value.reason == "bad-row"
    assert refusal.value.details == {"file": "d.jsonl", "place": "line", "number": 2, "key": key}


async def test_no_odd_value_of_a_known_key_crashes_the_reader(starter):
    row_keys = "messages history system tools tool_choice prompt output label extra_info".split()  # noqa: SIM905
    row_keys += ["loss_scale", "chat_template_kwargs", "reasoning_effort", "input_ids"]
    reply_keys = "role content tool_calls function_call thinking loss channel finish_reason".split()  # noqa: SIM905
    odd_values = [True, -1, 1.5, "", "{", "[1]", [], [None], [[]], [{}], {"a": []}, [{"role": []}]]
    for value in odd_values:
        rows = [with_row_keys(**{key: value}) for key in row_keys]
        rows += [{"query": "Q", "response": "A", key: value} for key in row_keys]
        rows += [[user("Q"), {**reply("A"), key: value}] for key in reply_keys]
        for row in rows:
            try:
                assert "Assistant:[" in (await taught(starter, [row]))[0]
            except OptionError as refusal:
                assert refusal.reason in ("bad-row", "no-examples")
