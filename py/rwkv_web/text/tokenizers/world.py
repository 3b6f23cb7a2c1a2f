"""The World vocabulary, which is built in, in the packed form that the build makes."""

from functools import cache
from pathlib import Path

from rwkv_web.errors import FileError
from rwkv_web.text.tokenizers.base import Tokenizer
from rwkv_web.text.tokenizers.longest_match import LongestMatchTokenizer
from rwkv_web.text.tokenizers.world_format import PackedVocabulary, read_packed

WORLD_IDS = 65530  # models pad these to 65,536 rows
PACKED_FILE = Path(__file__).parents[2] / "data" / "world.bin"


@cache
def world_tokenizer() -> Tokenizer:
    """The one shared World tokenizer."""
    packed = packed_world()
    return LongestMatchTokenizer("world", packed.token_bytes(), packed.order, packed.parents)


def packed_world() -> PackedVocabulary:
    """The World vocabulary as it is stored, before it is cut into tokens."""
    try:
        return read_packed(PACKED_FILE.read_bytes())
    except (OSError, ValueError) as error:
        raise FileError(
            f"The World vocabulary that comes with rwkv-web cannot be read ({error}). "
            "Install rwkv-web again."
        ) from error
