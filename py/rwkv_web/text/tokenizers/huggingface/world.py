"""Recognition of the World vocabulary in a `tokenizer.json`.

RWKV's Hugging Face releases write it as a byte-level WordPiece with no subword prefix, which is
the same longest match. The built-in tokenizer serves them, and is quicker and smaller.
"""

from hashlib import sha256

from rwkv_web.safe_json import parse_json
from rwkv_web.text.tokenizers.huggingface import byte_level
from rwkv_web.text.tokenizers.huggingface.components import Component, steps
from rwkv_web.text.tokenizers.huggingface.post_processors import surrounding_ids
from rwkv_web.text.tokenizers.huggingface.word_piece import NO_WORD_LIMIT, as_word_piece
from rwkv_web.text.tokenizers.world import WORLD_IDS, packed_world

# The SHA-256 of a release's file from `"vocab":` to its end, indented and compact.
_RELEASED_VOCABULARIES = (
    "b1f51cc9d6ffa5f70a1f4d449ed666ac9ec3144ccca590f273b7ef6f63ab2948",
    "791a87afbc22237ecde0fe35586a133554092edc0a74df9941beebd9b5b3a53e",
)


def is_released_world(data: bytes) -> bool:
    """Whether the file is World's, byte for byte as the `tokenizers` package saves it.

    This spares parsing the vocabulary, which takes ten times the time of loading the built-in one
    and four times its memory. A file that was saved in another way is left to `is_world`.
    """
    start = data.find(b'"vocab":')
    if start < 0 or sha256(memoryview(data)[start:]).hexdigest() not in _RELEASED_VOCABULARIES:
        return False
    with_only_id_0 = data[:start] + b'"vocab": {"<|endoftext|>": 0}}}'
    return _is_plain_longest_match(parse_json(with_only_id_0))


def is_world(file: Component) -> bool:
    """Whether the file has exactly World's tokens at World's ids, and uses them as World does."""
    file = as_word_piece(file)
    return _is_plain_longest_match(file) and _has_world_tokens(file["model"]["vocab"])


def _is_plain_longest_match(file: Component) -> bool:
    """Whether it matches over a whole text's bytes, and adds only a special token at id 0."""
    model = file["model"]
    if model.get("type") != "WordPiece":
        return False
    pre_tokenizers = [
        (step["type"], step.get("add_prefix_space"), step.get("use_regex"))
        for step in steps(file.get("pre_tokenizer"), "pretokenizers")
    ]
    added = file.get("added_tokens") or []
    added_ids = [(model["vocab"].get(entry["content"]), entry["special"]) for entry in added]
    return (
        model["continuing_subword_prefix"] == ""
        and model["max_input_chars_per_word"] >= NO_WORD_LIMIT
        and pre_tokenizers == [("ByteLevel", False, False)]
        and not steps(file.get("normalizer"), "normalizers")
        and not file.get("truncation")
        and not file.get("padding")
        and surrounding_ids(file.get("post_processor")) == ([], [])
        and all(step["type"] == "ByteLevel" for step in steps(file.get("decoder"), "decoders"))
        and added_ids == [(0, True)]
    )


def _has_world_tokens(vocabulary: dict[str, int]) -> bool:
    """Whether ids 1 to 65,529 are World's, and the ids after them are only placeholders."""
    if len(vocabulary) < WORLD_IDS:
        return False
    # Whole lists are compared, since a loop over the entries is slow in Pyodide.
    ids = sorted(vocabulary.values())
    if ids != list(range(len(ids))):
        return False
    spellings = sorted(vocabulary, key=vocabulary.__getitem__)
    tokens, padding = spellings[1:WORLD_IDS], spellings[WORLD_IDS:]
    if not all(map(byte_level.is_placeholder, padding)):
        return False
    try:
        joined = byte_level.unspell("".join(tokens))
    except UnicodeEncodeError:
        return False
    world = packed_world()
    return joined == world.joined and list(map(len, tokens)) == list(world.lengths[1:])
