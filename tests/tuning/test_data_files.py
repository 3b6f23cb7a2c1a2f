"""Files of examples, as people save them: JSON, text, folders of texts, and binidx."""

import json

import numpy as np
import pytest

from rwkv_web import FileError, OptionError
from rwkv_web.sources import MemorySource
from rwkv_web.tuning.datasets import limits, reader
from rwkv_web.tuning.datasets.files import text as text_files
from tests.support.examples import binidx, chat, jsonl, taught
from tests.support.samples import ROOT

pytestmark = pytest.mark.quick

ROWS = [{"query": "你好", "response": "A.\n\nB."}, {"text": "One\u2028line"}, chat("Q", "A")]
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
async def test_a_file_reads_the_same_however_it_was_saved(how, starter, tmp_path, monkeypatch):
    monkeypatch.setattr(text_files, "SLICE_BYTES", 37)  # through characters and line ends
    file = tmp_path / "data.TXT"
    file.write_bytes(SAVED[how])
    assert await taught(starter, file) == [
        "User: 你好\n\nAssistant:[ A.\n\nB.\n\nUser:]",
        "O[ne\u2028line␃]",
        "User: Q\n\nAssistant:[ A\n\nUser:]",
    ]


async def test_an_array_of_strings_is_texts(starter):
    assert await taught(starter, b'["ab", "cd"]') == ["a[b␃]", "c[d␃]"]


async def test_the_pages_export_gives_the_branch_that_is_shown(starter):
    messages = [
        {"id": "1", "parent": None, "role": "user", "content": "A"},
        {"id": "2", "parent": "1", "role": "assistant", "content": "old"},
        {"id": "3", "parent": "1", "role": "assistant", "content": "cut", "ending": "abort"},
        {"id": "4", "parent": "3", "role": "user", "content": "B"},
        {"id": "5", "parent": "4", "role": "assistant", "content": "b", "ending": "stop"},
    ]
    chats = [{"system": "S", "leaf": "5", "messages": messages}, {"leaf": None, "messages": []}]
    export = {"format": "rwkv-web-chats", "version": 1, "chats": chats}
    assert await taught(starter, json.dumps(export, indent=2).encode()) == [
        "System: S\n\nUser: A\n\nAssistant: cut\n\nUser: B\n\nAssistant:[ b\n\nUser:]"
    ]
    messages[0]["parent"] = "5"
    with pytest.raises(FileError, match="damaged"):
        await taught(starter, json.dumps(export).encode())


async def test_a_text_file_becomes_windows_that_score_each_token_once(starter):
    prose = (ROOT / "LICENSE").read_text()
    file = prose.replace("\n", "\r\n").encode()
    dataset = await reader.DatasetReader(starter.loaded).read(file, max_length=100)
    scored = np.concatenate([example.tokens[example.scored] for example in dataset.examples])
    assert bytes(scored.tolist()) == prose.encode()[1:]
    assert {len(example.tokens) for example in dataset.examples[:-1]} == {100}
    assert not dataset.warnings


async def test_each_text_of_a_folder_is_an_example(starter, tmp_path):
    (tmp_path / "b.TXT").write_bytes("Two\r\nlines".encode("utf-16"))
    assert await taught(starter, tmp_path) == ["T[wo\nlines␃]"]

    (tmp_path / "a.txt").write_text("One", "utf-8-sig")
    (tmp_path / "empty.txt").write_text(" \n")
    for name in ("cover.jpg", "desktop.ini", ".hidden.txt"):
        (tmp_path / name).write_bytes(b"\xff\0")
    (tmp_path / "drafts").mkdir()
    (tmp_path / "drafts/c.txt").write_text("Three")
    for examples in (tmp_path, [tmp_path / "b.TXT", str(tmp_path / "a.txt")]):
        assert await taught(starter, examples) == ["O[ne␃]", "T[wo\nlines␃]"]

    preview = await starter.preview_examples(tmp_path, max_length=6)
    assert [example.place for example in preview.shown] == ["a.txt", "b.TXT", "b.TXT, part 2"]
    assert (preview.scored, preview.cut) == (12, 0)
    assert preview.warnings[0].endswith("left out: cover.jpg.")
    assert preview.warnings[1].endswith("left out: empty.txt.")

    (tmp_path / "chats.jsonl").write_text(CLEAN, "utf-8")
    with pytest.raises(FileError, match=r"several files: a.txt, b.TXT, chats.jsonl"):
        await starter.preview_examples(tmp_path)


def write_binidx(prefix, *arguments, **options):
    for ending, data in zip((".bin", ".idx"), binidx(*arguments, **options), strict=True):
        prefix.with_name(prefix.name + ending).write_bytes(data)
    return prefix


@pytest.mark.parametrize("dtype", ["uint16", "int32"])
async def test_binidx_opens_by_either_file_their_prefix_or_their_folder(dtype, starter, tmp_path):
    texts = [b"One\0", b"Another\0"]
    prefix = write_binidx(tmp_path / "v1.0_text", texts, dtype)
    tokens, index = binidx(texts, dtype)
    for examples in (prefix, f"{prefix}.bin", f"{prefix}.idx", tmp_path, [tokens, index]):
        assert await taught(starter, examples) == ["O[ne␃]", "A[nother␃]"]
    assert await taught(starter, prefix, max_length=5) == ["O[ne␃]", "A[noth]", "h[er␃]"]


async def test_a_binidx_document_may_be_several_sequences(starter):
    pair = binidx([b"One. ", b"Two.\0", b"End\0"], document_bounds=[0, 2, 3])
    assert await taught(starter, list(pair)) == ["O[ne. Two.␃]", "E[nd␃]"]


async def test_a_binidx_pair_that_is_not_whole_or_not_the_models(starter, tmp_path):
    prefix = write_binidx(tmp_path / "d", [[1, 2], [3, 300]])
    with pytest.raises(FileError, match=r"In d.bin, text 2 .*Token id 300 is outside"):
        await starter.preview_examples(prefix)

    tokens, index = binidx([[1, 2], [3, 4]])
    for new_tokens, new_index, cause in [
        (tokens[:-2], index, "has 6 bytes, and d.idx describes 8"),
        (tokens * 2, index, "has 16 bytes"),
        (tokens, index[:40], "d.idx is cut off"),
        (tokens, bytes(len(index)), "not a binidx index"),
        (tokens, index[:17] + b"\6" + index[18:], "not one of whole numbers"),
    ]:
        (tmp_path / "d.bin").write_bytes(new_tokens)
        (tmp_path / "d.idx").write_bytes(new_index)
        with pytest.raises(FileError, match=cause):
            await starter.preview_examples(prefix)

    (tmp_path / "d.idx").unlink()
    with pytest.raises(FileError, match=r"d.idx is not beside it") as refusal:
        await starter.preview_examples(tmp_path / "d.bin")
    assert refusal.value.reason == "missing-file"


async def test_what_was_cut_or_left_out_is_counted(starter):
    rows = [{"query": "Q", "response": "r" * 50}, {"query": "Q" * 50, "response": "r"}]
    rows += [{"tokens": [1, 2, 3]}, {"text": " "}, {"query": "Q", "response": ""}]
    found = await starter.preview_examples(jsonl(rows).encode(), max_length=40, first=1, count=5)
    assert (found.examples, found.cut, found.skipped, found.longest) == (2, 1, 3, 40)
    assert (found.tokens, found.scored) == (43, 40 - len("User: Q\n\nAssistant:") + 2)
    assert [example.place for example in found.shown] == ["line 3"]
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
async def test_a_bad_row_is_named_by_its_line(row, cause, starter):
    good = '{"text": "fine"}'
    for text in (f"{good}\n\n{row}\n{good}\n", f"[\n{good},\n{row},\n{good}]"):
        if "open" in row and text.startswith("["):
            text = text[: text.index("open")]  # a download that was cut off
        with pytest.raises(FileError, match=f"In d.json, line 3.*{cause}") as refusal:
            await starter.preview_examples(MemorySource(text.encode(), "d.json"))
        assert (refusal.value.reason, refusal.value.details["number"]) == ("bad-row", 3)


@pytest.mark.parametrize(
    ("data", "error", "cause"),
    [
        (b"", FileError, "nothing to score"),
        (b" \r\n\r\n", FileError, "nothing to score"),
        (b'{"system": "S", "data": [{"query": "Q", "response": "A"}]}', FileError, "key system"),
        (b'[{"text": "a"},', FileError, "ends inside an array"),
        (b'{"text": "a"}\n' + b"[" * 20_000, FileError, "line 2.*nested deeper"),
        (b'[{"text": ' + b"[" * 20_000, FileError, "nested deeper"),
        ('{"text": "a"}\n{"text": "绿茶"}'.encode("gbk"), FileError, "line 2 is not UTF-8"),
        (b"PK\3\4\0\0", FileError, "not UTF-8 text"),
        (b"MMIDIDX\0\0\1", FileError, "half of a binidx pair"),
        (MemorySource(b"query,response\n", "a.CSV"), FileError, "is a table"),
        ("no such file", FileError, "no such file(?!.idx)"),
        ([], OptionError, "nothing to score"),
        ([{"text": "a"}, "b"], OptionError, r"examples\[1\].*must be an object"),
        ({"text": "a"}, OptionError, "a file or a list"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_what_is_no_file_of_examples(data, error, cause, starter):
    with pytest.raises(error, match=cause):
        await starter.preview_examples(data)


async def test_too_much_is_refused_before_any_of_it_is_encoded(starter, monkeypatch):
    monkeypatch.setattr(reader, "encode_text", None)
    rows = [{"text": "a"}] * (limits.MAX_EXAMPLES + 1)
    with pytest.raises(OptionError, match="over 200,000 examples"):
        await starter.preview_examples(rows)
    with pytest.raises(FileError, match="over 64 MiB"):
        await starter.preview_examples(b"a" * ((64 << 20) + 1))
    monkeypatch.setattr(limits, "MAX_EXAMPLES", 5)
    with pytest.raises(FileError, match="over 5 examples"):
        await starter.preview_examples(jsonl(rows[:6]).encode())
    with pytest.raises(OptionError, match="max_length must be a whole number from 2 to 8,192"):
        await starter.preview_examples(rows[:1], max_length=10_000)
