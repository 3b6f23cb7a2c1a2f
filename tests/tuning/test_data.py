"""Examples as people hold them, and the tokens that the model gets for them."""

import json
from random import Random

import numpy as np
import pytest
import tokenizers

import rwkv_web
from rwkv_web import FileError, OptionError
from rwkv_web.serving.prompts import plan_chat
from rwkv_web.sources import MemorySource
from rwkv_web.text.tokenizers import choose_tokenizer
from rwkv_web.tuning.datasets import limits, reader
from rwkv_web.tuning.datasets.encoding import encode_slices
from rwkv_web.tuning.datasets.files import text as data_files
from tests.support.samples import ROOT
from tests.support.weights import random_weights, save_safetensors

PROSE = (ROOT / "LICENSE").read_text()
QUESTION, ANSWER = "你好, who are you?", "Ada.\n\nAsk me anything."
SHOWN = f"User: {QUESTION}\n\nAssistant:[ {ANSWER}\n\nUser:]"


def chat(*texts, roles=("user", "assistant")):
    return [{"role": roles[n % 2], "content": text} for n, text in enumerate(texts)]


SHAPES = {
    "messages": {"messages": chat(QUESTION, ANSWER), "id": 7},
    "bare messages": chat(QUESTION, ANSWER, "An open question is not learnt."),
    "sharegpt": {
        "conversations": [{"from": "human", "value": QUESTION}, {"from": "gpt", "value": ANSWER}]
    },
    "alpaca": {"instruction": QUESTION, "input": "", "output": ANSWER, "text": "Below is..."},
    "query": {"query": QUESTION, "response": ANSWER, "history": [], "system": None},
    "typed": {"Query ": f" {QUESTION}\r\n", "Response": ANSWER.replace("\n", "\r\n") + " "},
    "capitals": {"Messages": chat(QUESTION, ANSWER, roles=("User", "ASSISTANT"))},
    "blank instruction": {"instruction": "", "query": QUESTION, "response": ANSWER},
    "said twice": {"prompt": QUESTION, "question": QUESTION, "answer": ANSWER},
    "trl": {"prompt": chat(QUESTION), "completion": chat(QUESTION, ANSWER)[1:]},
}


def jsonl(rows, **options):
    return "".join(json.dumps(row, **options) + "\n" for row in rows)


@pytest.fixture
async def engine():
    async with await rwkv_web.load(backend="cpu") as engine:
        yield engine


async def marked(engine, data, **options):
    shown = (await engine.preview_examples(data, **options)).shown
    return ["".join(f"[{p.text}]" if p.scored else p.text for p in each.parts) for each in shown]


@pytest.mark.parametrize("shape", SHAPES)
async def test_every_shape_of_row_is_the_same_chat(shape, engine):
    rows = [SHAPES[shape]] * 2
    for data in (rows, jsonl(rows).encode(), json.dumps(rows, indent=2).encode()):
        assert await marked(engine, data) == [SHOWN] * 2


ROWS = [SHAPES["alpaca"], {"text": "One\u2028line"}, SHAPES["sharegpt"]]
CLEAN = jsonl(ROWS, ensure_ascii=False)
SAVED = {
    "CRLF and a mark": b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "PowerShell's": CLEAN.encode("utf-16"),
    "blank lines": ("\n \n" + CLEAN.replace("\n", "\n\t\n")).encode(),
    "no last line end": CLEAN.rstrip().encode(),
    "joined files": b"".join(jsonl([row]).encode("utf-8-sig") for row in ROWS),
    "commas": CLEAN.replace("\n", ",\n").encode(),
    "an array on one line": json.dumps(ROWS).encode(),
    "jq's": jsonl(ROWS, indent=2).encode(),
    "under a key": json.dumps({"version": 2, "data": ROWS}).encode(),
}


@pytest.mark.parametrize("how", SAVED)
async def test_a_file_reads_the_same_however_it_was_saved(how, engine, tmp_path, monkeypatch):
    monkeypatch.setattr(data_files, "SLICE_BYTES", 37)  # through characters and line ends
    (file := tmp_path / "data.TXT").write_bytes(SAVED[how])
    assert await marked(engine, file) == [SHOWN, "O[ne\u2028line␃]", SHOWN]


async def test_only_replies_are_scored_and_only_the_last_keeps_its_thought(engine):
    messages = [{"role": "system", "content": "Be\n\nbrief."}, *chat("A", "a", "B", "b", "C", "c")]
    messages[2]["reasoning_content"] = "dropped"
    messages[4]["weight"] = 0
    history = "System: Be\nbrief.\n\nUser: A\n\nAssistant:[ a\n\nUser:] B\n\nAssistant: b\n\n"
    for last, thinking, ending in [
        ({"content": "c"}, "off", "[ c"),
        ({"content": "c"}, "quick", " <think></think[>\nc"),
        ({"content": "c", "reasoning_content": "hm"}, "full", " <think[>hm</think>\nc"),
        ({"content": "<think>hm</think> c"}, "off", "[ <think>hm</think>\nc"),
    ]:
        rows = [{"messages": [*messages[:-1], {"role": "assistant", **last}]}]
        expected = f"{history}User: C\n\nAssistant:{ending}\n\nUser:]"
        assert await marked(engine, rows, thinking=thinking) == [expected]


async def test_other_templates_histories_numbers_and_tools(engine):
    row = {"instruction": "Add.", "input": "40 2", "output": 42}
    assert await marked(engine, [row], template="instruction") == [
        "Instruction: Add.\n\nInput: 40 2\n\nResponse:[ 42\n\nInstruction:]"
    ]
    assert await marked(
        engine, [row | {"history": [["A", "a"]], "system": "S"}], template="world"
    ) == ["System: S\n\nUser: A\n\nAssistant:[ a\n\n]User: Add.\n40 2\n\nAssistant:[ 42\n\n]"]
    call = {"id": "1", "type": "function", "function": {"name": "now", "arguments": "{}"}}
    row = {"messages": [*chat("Time?"), {"role": "assistant", "tool_calls": [call]}]}
    (text,) = await marked(
        engine, [row | {"tools": [{"type": "function", "function": {"name": "now"}}]}]
    )
    assert text.startswith("System: Tools:") and 'Assistant:[ ```json\n{"name":"now"' in text


async def test_the_pages_export_gives_the_branch_that_is_shown(engine):
    def message(id, parent, content, **more):
        role = "user" if content.isupper() else "assistant"
        return {"id": id, "parent": parent, "role": role, "content": content, **more}

    messages = [
        message("1", None, "A"),
        message("2", "1", "old"),
        message("3", "1", "cut", ending="abort"),
    ]
    messages += [message("4", "3", "B"), message("5", "4", "b", ending="stop")]
    chats = [{"system": "S", "leaf": "5", "messages": messages}, {"leaf": None, "messages": []}]
    export = {"format": "rwkv-web-chats", "version": 1, "chats": chats}
    assert await marked(engine, json.dumps(export, indent=2).encode()) == [
        "System: S\n\nUser: A\n\nAssistant: cut\n\nUser: B\n\nAssistant:[ b\n\nUser:]"
    ]
    messages[0]["parent"] = "5"
    with pytest.raises(FileError, match="damaged"):
        await marked(engine, json.dumps(export).encode())


def trained_bpe(path, **splitting):
    bpe = tokenizers.ByteLevelBPETokenizer(**splitting)
    bpe.train_from_iterator(
        [PROSE, SHOWN * 20], 700, special_tokens=["<|endoftext|>"], show_progress=False
    )
    bpe.save(str(path))
    return path


@pytest.fixture(params=["world", "bpe", "bpe with a leading space"])
async def vocabulary(request, tmp_path):
    if request.param == "world":
        return "world", 65536
    return trained_bpe(tmp_path / "tokenizer.json", add_prefix_space="space" in request.param), 700


async def test_a_chat_has_the_tokens_that_chatting_reads(vocabulary, tmp_path, monkeypatch):
    name, size = vocabulary
    model = save_safetensors(random_weights("7", vocab=size), tmp_path / "model.safetensors")
    messages, read = chat("Hello.", "好。", QUESTION, ANSWER), []

    def watched(*arguments):
        plan = plan_chat(*arguments)
        read.extend([token for tokens, _ in plan.segments for token in tokens] + plan.ending)
        return plan

    monkeypatch.setattr("rwkv_web.serving.service.plan_chat", watched)
    async with await rwkv_web.load(model, backend="cpu", tokenizer=name) as engine:
        await engine.chat.completions.create(messages=messages[:-1], max_tokens=1)
        (example,) = (
            await reader.DatasetReader(engine.loaded).read([{"messages": messages}])
        ).examples
        assert example.tokens[: len(read)].tolist() == read
        assert not example.scored[len(read) - 1] and example.scored[len(read) :].all()
        scored = await engine.detokenize(example.tokens[example.scored])
        assert scored == f" 好。\n\nUser: {ANSWER}\n\nUser:"


async def test_a_text_in_slices_has_the_tokens_of_the_whole(vocabulary):
    tokenizer, random = await choose_tokenizer(*vocabulary), Random(0)
    chinese = "".join(random.choice(["我们", "的", "世界", "。", "模型"]) for _ in range(3000))
    for text in (PROSE, chinese, PROSE.replace("\n", " ").lower()):

        async def slices(text=text):
            for start in range(0, len(text), 997):
                yield text[start : start + 997]

        parts = [part async for part in encode_slices(slices(), tokenizer)]
        assert [token for part in parts for token in part] == tokenizer.encode(text)
        assert len(parts) > 3


async def test_a_text_file_becomes_windows_that_score_each_token_once(engine):
    found = await reader.DatasetReader(engine.loaded).read(
        PROSE.replace("\n", "\r\n").encode(), 100
    )
    scored = np.concatenate([each.tokens[each.scored] for each in found.examples])
    assert bytes(scored.tolist()) == PROSE.encode()[1:]
    assert {len(each.tokens) for each in found.examples[:-1]} == {100} and not found.tally.warnings


async def test_what_was_cut_or_left_out_is_counted(engine):
    rows = [{"query": "Q", "response": "r" * 50}, {"query": "Q" * 50, "response": "r"}]
    rows += [{"tokens": [1, 2, 3]}, {"text": " "}, {"query": "Q", "response": ""}]
    found = await engine.preview_examples(jsonl(rows).encode(), max_length=40, first=1, count=5)
    assert (found.examples, found.cut, found.skipped, found.longest) == (2, 1, 3, 40)
    assert (found.tokens, found.scored) == (43, 40 - len("User: Q\n\nAssistant:") + 2)
    assert [each.place for each in found.shown] == ["line 3"]
    assert "1 of 5 examples was cut to 40 tokens" in found.warnings[0]
    assert "left out: line 2, line 4, line 5." in found.warnings[1]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ('{"text": "open', "is not JSON"),
        ("{'text': 'Python'}", "is not JSON"),
        ('{"txet": "a"}', "has the keys txet"),
        ('{"text": ["a"]}', "text must be a string"),
        ("7", "must be an object"),
        ('{"instruction": "a", "output": null}', "no reply"),
        ('{"messages": [{"role": "user", "content": "a"}]}', "no reply"),
        ('{"messages": "a"}', "list of messages"),
        ('{"messages": [{"role": "assistant"}]}', r"messages\[0\].content is missing"),
        (json.dumps({"messages": chat("a", "b", roles=("narrator", "gpt"))}), "'narrator'"),
        ('{"tokens": [1, 256]}', "Token id 256"),
    ],
)
async def test_a_bad_row_is_named_by_its_line(row, cause, engine):
    good = '{"text": "fine"}'
    for text in (f"{good}\n\n{row}\n{good}\n", f"[\n{good},\n{row},\n{good}]"):
        if "open" in row and text.startswith("["):
            text = text[: text.index("open")]  # a download that was cut off
        with pytest.raises(FileError, match=f"In d.json, line 3.*{cause}"):
            await engine.preview_examples(MemorySource(text.encode(), "d.json"))


@pytest.mark.parametrize(
    ("data", "error", "cause"),
    [
        (b"", FileError, "nothing to score"),
        (b" \r\n\r\n", FileError, "nothing to score"),
        (b'[{"text": "a"},', FileError, "ends inside an array"),
        (b'{"text": "a"}\n' + b"[" * 20_000, FileError, "line 2.*nested deeper"),
        (b'[{"text": ' + b"[" * 20_000, FileError, "nested deeper"),
        ('{"text": "a"}\n{"text": "绿茶"}'.encode("gbk"), FileError, "line 2 is not UTF-8"),
        (b"PK\3\4\0\0", FileError, "not UTF-8 text"),
        (MemorySource(b"query,response\n", "a.CSV"), FileError, "is a table"),
        ([], OptionError, "nothing to score"),
        ([{"text": "a"}, "b"], OptionError, r"examples\[1\].*must be an object"),
        ({"text": "a"}, OptionError, "a file or a list"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_what_is_no_file_of_examples(data, error, cause, engine):
    with pytest.raises(error, match=cause):
        await engine.preview_examples(data)


async def test_too_much_is_refused_before_any_of_it_is_encoded(engine, monkeypatch):
    monkeypatch.setattr(reader, "encode_text", None)
    rows = [{"text": "a"}] * (limits.MAX_EXAMPLES + 1)
    with pytest.raises(OptionError, match="over 200,000 examples"):
        await engine.preview_examples(rows)
    with pytest.raises(FileError, match="over 64 MiB"):
        await engine.preview_examples(b"a" * ((64 << 20) + 1))
    monkeypatch.setattr(limits, "MAX_EXAMPLES", 5)
    with pytest.raises(FileError, match="over 5 examples"):
        await engine.preview_examples(jsonl(rows[:6]).encode())
    with pytest.raises(OptionError, match="max_length must be a whole number from 2 to 8,192"):
        await engine.preview_examples(rows[:1], max_length=10_000)


async def test_no_part_of_a_question_is_passed_over(engine):
    row = {"question": "Why?", "context": "So.", "instruction": "Say.", "system_prompt": "Be."}
    expected = "System: Be.\n\nUser: Say.\nSo.\nWhy?\n\nAssistant:[ Yes\n\nUser:]"
    assert await marked(engine, [row | {"answer": "Yes"}]) == [expected]
    assert await marked(engine, b'["ab", "cd"]') == ["a[b␃]", "c[d␃]"]
    with pytest.raises(OptionError, match="label is false"):
        await marked(engine, [{"prompt": "a", "completion": "b", "label": False}])


async def test_llama_factorys_calls(engine):
    call, tool = {"name": "now", "arguments": {}}, {"name": "now", "parameters": {"type": "object"}}
    turns = {"human": "Time?", "function_call": json.dumps(call), "observation": "9", "gpt": "Nine"}
    row = {"conversations": [{"from": who, "value": text} for who, text in turns.items()]}
    (text,) = await marked(engine, [row | {"tools": json.dumps([tool])}])
    assert text.startswith("System: Tools:") and '[ ```json\n{"name":"now","arguments":{}}' in text
    assert text.endswith("Function output:\n9\n\nAssistant:[ Nine\n\nUser:]")
