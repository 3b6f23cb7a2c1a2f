"""Files that the `tokenizers` package trains and writes, against what it makes of them itself."""

import json
import unicodedata
from functools import cache
from pathlib import Path
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

from rwkv_web.errors import FileError, OptionError
from rwkv_web.text.tokenizers.files import read_vocabulary
from tests.serving.fakes import assistant, serve, user
from tests.text.test_bpe import AWKWARD

FRAGMENTS = [
    *AWKWARD,
    *("\n\n", "User: ", "Assistant:", "\u039f\u03a3", "\u0130", "\ufb01", "\u24b6", "\u203f", ","),
    *("<s>", "</s>", "<pad>", "<mask>", "[UNK]", "Word", "word", "NEW", "new", "\u0301\u0316"),
]
CORPUS = [
    Path(json.__file__).read_text("utf-8")[:3000],
    "".join(Random(0).choices(FRAGMENTS, k=800)),
    "User: Hi\n\nAssistant: Hi\n\n" * 30,
]
BYTES = {"pre_tokenizer": pre.ByteLevel(), "decoder": decoders.ByteLevel()}
TEMPLATE = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)])
FIRST = ["<pad>", "<s>", "</s>", "[UNK]"]
ADDED = [
    AddedToken("<mask>", lstrip=True, special=True),
    AddedToken("</s>", rstrip=True, special=True),
    AddedToken("NEW", single_word=True),
    AddedToken("\t", normalized=False),
]
# The model; the special tokens that come first; tokens added after training; the other steps.
KINDS = {
    "defaults": (models.BPE, [], [], BYTES),
    "end last": (models.BPE, [], [AddedToken("<|endoftext|>", special=True)], BYTES),
    "added": (models.BPE, [], ADDED, BYTES | {"normalizer": norm.Lowercase()}),
    "template": (models.BPE, FIRST, [], BYTES | {"post_processor": TEMPLATE}),
    "roberta": (
        lambda: models.BPE(ignore_merges=True),
        FIRST,
        [],
        BYTES | {"post_processor": processors.RobertaProcessing(("</s>", 2), ("<s>", 1))},
    ),
    "neox": (
        models.BPE,
        ["<|endoftext|>"],
        [AddedToken("  ")],
        BYTES | {"pre_tokenizer": pre.ByteLevel(add_prefix_space=False), "normalizer": norm.NFC()},
    ),
    "no regex": (models.BPE, [], [], BYTES | {"pre_tokenizer": pre.ByteLevel(use_regex=False)}),
    "digits": (
        models.BPE,
        [],
        [],
        BYTES | {"pre_tokenizer": pre.Sequence([pre.Digits(True), pre.ByteLevel()])},
    ),
    "letters": (
        lambda: models.BPE(unk_token="[UNK]", fuse_unk=True),
        ["[UNK]"],
        [],
        {"pre_tokenizer": pre.Whitespace(), "normalizer": norm.NFKC()},
    ),
    "music": (
        lambda: models.WordLevel(unk_token="<pad>"),
        ["<pad>", "<start>", "<end>"],
        [],
        {"pre_tokenizer": pre.WhitespaceSplit(), "normalizer": norm.Lowercase()},
    ),
    "words": (
        lambda: models.WordLevel(unk_token="[UNK]"),
        ["[UNK]", "[PAD]"],
        ADDED,
        {
            "pre_tokenizer": pre.Sequence([pre.Whitespace(), pre.Digits()]),
            "normalizer": norm.Sequence([norm.NFD(), norm.StripAccents(), norm.Strip()]),
        },
    ),
    "fields": (
        lambda: models.WordLevel(unk_token="[UNK]"),
        FIRST,
        [],
        {
            "pre_tokenizer": pre.Sequence([pre.CharDelimiterSplit(","), pre.Split(" ", "removed")]),
            "normalizer": norm.Sequence([norm.NFKD(), norm.Replace("\n", ",")]),
        },
    ),
    "bert": (
        lambda: models.WordPiece(unk_token="[UNK]", max_input_chars_per_word=12),
        ["[UNK]", "[CLS]", "[SEP]"],
        [],
        {
            "normalizer": norm.BertNormalizer(),
            "pre_tokenizer": pre.BertPreTokenizer(),
            "post_processor": processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1)),
            "decoder": decoders.WordPiece(),
        },
    ),
    "cased pieces": (
        lambda: models.WordPiece(unk_token="[UNK]"),
        ["[UNK]"],
        ADDED,
        {
            "normalizer": norm.BertNormalizer(handle_chinese_chars=False, lowercase=False),
            "pre_tokenizer": pre.Whitespace(),
            "decoder": decoders.WordPiece(cleanup=False),
        },
    ),
    "characters": (
        lambda: models.WordLevel(unk_token="[UNK]"),
        FIRST,
        [],
        {"pre_tokenizer": pre.Split("", "isolated"), "decoder": decoders.Fuse()},
    ),
}
TRAINERS = {
    models.BPE: trainers.BpeTrainer,
    models.WordLevel: trainers.WordLevelTrainer,
    models.WordPiece: trainers.WordPieceTrainer,
}
# Characters that Unicode has long had, since the two sides may know different versions of it.
TEXTS = st.lists(st.sampled_from(FRAGMENTS) | st.text(st.characters(max_codepoint=0x52F))).map(
    "".join
)


@cache
def written(kind):
    model, special, added, others = KINDS[kind]
    tokenizer = Tokenizer(model())
    for name, step in others.items():
        setattr(tokenizer, name, step)
    trainer = TRAINERS[type(tokenizer.model)]
    # A word list's trainer would give a special token that it meets in the text a second id.
    corpus = CORPUS
    for token in special:
        corpus = [text.replace(token, "") for text in corpus]
    options = {"vocab_size": 500, "special_tokens": special, "show_progress": False}
    tokenizer.train_from_iterator(corpus, trainer(**options))
    tokenizer.add_tokens(added)
    return tokenizer.to_str()


@cache
def both(kind):
    return read_vocabulary(kind, written(kind).encode()), Tokenizer.from_str(written(kind))


def continuation(tokenizer, tokens):
    """The subword prefix, if the first of these tokens that is decoded has it."""
    decoded = [token for token in tokens if tokenizer.decode([token])]
    is_word_piece = isinstance(tokenizer.decoder, decoders.WordPiece)
    if is_word_piece and decoded and tokenizer.id_to_token(decoded[0]).startswith("##"):
        return "##"
    return ""


def changed(kind, change):
    tokenizer = Tokenizer.from_str(written(kind))
    change(tokenizer)
    return read_vocabulary("tokenizer.json", tokenizer.to_str().encode())


@pytest.mark.parametrize("kind", KINDS)
@settings(derandomize=True, deadline=None, max_examples=60)
@given(text=TEXTS, picks=st.lists(st.integers(0, 10_000)))
def test_ids_and_text_are_the_packages(kind, text, picks):
    ours, theirs = both(kind)
    ids = theirs.encode(text).ids
    assert ours.encode(text) == ids
    for tokens in (ids, [pick % len(ours.token_bytes) for pick in picks]):
        # The package shows the prefix of a piece that continues a word but comes first.
        assert ours.decode(tokens) == theirs.decode(tokens).removeprefix(
            continuation(theirs, tokens)
        )


@pytest.mark.parametrize("kind", KINDS)
def test_long_texts_too(kind):
    ours, theirs = both(kind)
    for text in (*CORPUS, "".join(Random(1).choices(FRAGMENTS, k=3000))):
        assert ours.encode(text) == theirs.encode(text).ids


@pytest.mark.parametrize("kind", ["neox", "letters", "words", "fields"])
@pytest.mark.parametrize("marks", ["\u0301\u0316", "\u0f73\u0f71", "\uff9e\u0301\u0344"])
def test_unicodedata_never_has_to_sort_a_long_run_of_marks(kind, marks, monkeypatch):
    normalize = unicodedata.normalize

    def watched(form, text):
        assert len(text) <= 256 or unicodedata.is_normalized(form[:-1] + "D", text)
        return normalize(form, text)

    ours, theirs = both(kind)
    monkeypatch.setattr(unicodedata, "normalize", watched)
    text = "e" + marks * 1000
    assert ours.encode(text) == theirs.encode(text).ids


@pytest.mark.parametrize(
    ("kind", "ends", "start"),
    [
        ("end last", ["<|endoftext|>"], ["<|endoftext|>"]),
        ("neox", ["<|endoftext|>"], ["<|endoftext|>"]),
        ("music", ["<end>", "<pad>"], ["<start>"]),
        ("words", ["</s>"], ["</s>"]),
        ("defaults", [], ["\u010a"]),
    ],
)
def test_the_special_tokens_say_what_starts_and_ends_a_text(kind, ends, start):
    ours, theirs = both(kind)
    assert list(map(theirs.id_to_token, ours.end_ids)) == ends
    assert list(map(theirs.id_to_token, ours.encode_prompt(""))) == start


@pytest.mark.parametrize("kind", KINDS)
async def test_a_chat_has_the_tokens_of_its_whole_text_and_hits_the_cache(kind):
    ours, theirs = both(kind)
    read, random = [], Random(0)
    service = serve(tokenizer=ours)
    model = service.runner.model
    service.runner.model = lambda tokens: read.append(list(tokens)) or model(tokens)
    messages, text = [{"role": "system", "content": "Be brief."}], "System: Be brief.\n\n"
    for turn in range(12):
        said = "".join(random.choices([f for f in FRAGMENTS if f.strip() == f], k=4))
        messages.append(user(said))
        text += f"User: {said}\n\nAssistant:"
        read.clear()
        usage = (await service.chat.completions.create(messages=messages, max_tokens=1))["usage"]
        assert read[0] == theirs.encode(text).ids
        if turn > 8:
            assert usage["prompt_tokens_details"]["cached_tokens"] > usage["prompt_tokens"] / 2
        messages.append(assistant(said))
        text += f" {said}\n\n"


@pytest.mark.parametrize(
    ("change", "name"),
    [
        (lambda t: t.enable_truncation(5), "truncation"),
        (lambda t: t.enable_padding(), "padding"),
        (lambda t: setattr(t, "normalizer", norm.Nmt()), "Nmt"),
        (lambda t: setattr(t, "normalizer", norm.Replace(Regex("a+"), "")), "Replace with a Regex"),
        (lambda t: setattr(t, "pre_tokenizer", pre.Sequence([pre.Metaspace()])), "Metaspace"),
        (lambda t: setattr(t, "pre_tokenizer", pre.Split("a", "removed", True)), "invert"),
        (lambda t: setattr(t, "pre_tokenizer", pre.Split("a", "contiguous")), "Contiguous"),
        (lambda t: setattr(t, "decoder", decoders.CTC()), "CTC decoder"),
        (lambda t: setattr(t, "model", models.Unigram()), "Unigram model"),
        (lambda t: setattr(t.model, "dropout", 0.1), "dropout"),
        (lambda t: setattr(t.model, "byte_fallback", True), "byte_fallback"),
        (lambda t: setattr(t.model, "end_of_word_suffix", "</w>"), "end_of_word_suffix"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_implemented_is_refused_by_name(change, name):
    with pytest.raises(FileError, match=name):
        changed("defaults", change)


def test_a_word_with_no_token_is_named():
    tokenizer = changed("music", lambda t: setattr(t.model, "unk_token", "absent"))
    with pytest.raises(OptionError, match="'zither'"):
        tokenizer.encode("word zither")
