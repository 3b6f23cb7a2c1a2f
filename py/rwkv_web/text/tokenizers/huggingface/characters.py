"""Character classes as the `tokenizers` package defines them, where Python's differ."""

import re
import unicodedata

# Unicode's White_Space. Python's own notion adds U+001C to U+001F.
SPACES = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)

_OTHER_WORD_CHARACTERS = re.compile(  # the joiners, and letters in circles and squares
    "[\u200c\u200d\u24b6-\u24e9\U0001f130-\U0001f149\U0001f150-\U0001f169\U0001f170-\U0001f189]"
)


def is_word_character(character: str) -> bool:
    """Whether the character is in `\\w` as Unicode defines it."""
    category = unicodedata.category(character)
    if category[0] in "LM" or category in ("Nd", "Nl", "Pc"):
        return True
    return _OTHER_WORD_CHARACTERS.match(character) is not None
