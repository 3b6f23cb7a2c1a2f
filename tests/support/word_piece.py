"""A writer of `tokenizer.json` files laid out as those of RWKV's Hugging Face releases."""

from collections.abc import Sequence
from functools import cache

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

from rwkv_web.text.tokenizers import world_tokenizer

END = "<|endoftext|>"

# A visible byte is spelt as itself. The others are counted from U+0100.
_HIDDEN = [byte for byte in range(256) if not chr(byte).isprintable() or byte == 32]
_ALPHABET = {byte: 256 + index for index, byte in enumerate(_HIDDEN)}


def spell(data: bytes) -> str:
    """Bytes as a byte-level vocabulary writes them."""
    return data.decode("latin-1").translate(_ALPHABET)


def word_piece_json(token_bytes: Sequence[bytes], rows: int) -> bytes:
    """The file for these tokens, padded to `rows` ids. Id 0 is the end of a text."""
    padded = [*token_bytes, *[b""] * (rows - len(token_bytes))]
    vocabulary = {END: 0}
    for token in range(1, rows):
        vocabulary[spell(padded[token]) or f"\ue000{token}\ue001"] = token
    tokenizer = Tokenizer(
        models.WordPiece(
            vocabulary,
            unk_token=END,
            continuing_subword_prefix="",
            max_input_chars_per_word=2**31 - 1,
        )
    )
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([AddedToken(END, special=True)])
    return tokenizer.to_str(pretty=True).encode()


@cache
def world_word_piece_json() -> bytes:
    """The file for the whole World vocabulary, with 65,536 ids."""
    return word_piece_json(world_tokenizer().token_bytes, 65536)
