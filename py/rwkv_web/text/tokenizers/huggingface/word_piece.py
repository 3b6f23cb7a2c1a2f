"""WordPiece: the tokens of one word, each the longest that the vocabulary has for what is left."""

from rwkv_web.cooperative import Pausable, run_to_end
from rwkv_web.text.tokenizers.huggingface.components import Component, refuse_others

# What RWKV's releases give as a word's limit, to say that there is none.
NO_WORD_LIMIT = 2**31 - 1


class WordPieceEncoder:
    """A WordPiece model. Call it with a word to get that word's ids."""

    def __init__(self, model: Component) -> None:
        refuse_others(
            model, "vocab", "unk_token", "continuing_subword_prefix", "max_input_chars_per_word"
        )
        self._ids = dict[str, int](model["vocab"])
        self._unknown = str(model["unk_token"])
        self._prefix = str(model["continuing_subword_prefix"])  # marks all pieces but the first
        self._longest_word = int(model["max_input_chars_per_word"])
        # For each pair of letters, the length of the longest piece that starts with them.
        self._longest_piece: dict[str, int] = {}
        for spelling in self._ids:
            for piece in (spelling, spelling.removeprefix(self._prefix)):
                known = self._longest_piece.get(piece[:2], 0)
                self._longest_piece[piece[:2]] = max(known, len(piece))

    def __call__(self, word: str) -> list[int]:
        """Raises KeyError if the word needs the unknown token and the vocabulary lacks that."""
        return run_to_end(self.pausably(word))

    def pausably(self, word: str) -> Pausable[list[int]]:
        """The same, for a word that may be as long as a whole text."""
        tokens = None
        if len(word) <= self._longest_word:
            tokens = yield from self._pieces(word)
        return [self._ids[self._unknown]] if tokens is None else tokens

    def _pieces(self, word: str) -> Pausable[list[int] | None]:
        """The ids of the word's pieces, or None if some part of it is in no piece."""
        tokens = []
        start = 0
        while start < len(word):
            prefix = self._prefix if start else ""
            end = min(start + self._longest_piece.get(word[start : start + 2], 1), len(word))
            while end > start and prefix + word[start:end] not in self._ids:
                end -= 1
            if end == start:
                return None
            tokens.append(self._ids[prefix + word[start:end]])
            start = end
            yield
        return tokens


def as_word_piece(file: Component) -> Component:
    """A file whose model is rwkv-rs's `RwkvTrie`, rewritten as the WordPiece that it equals.

    That model is a longest match over byte-level spellings. Any other file is returned as it is.
    """
    if file["model"].get("type") != "RwkvTrie":
        return file
    model = {
        "unk_token": "",
        "continuing_subword_prefix": "",
        "max_input_chars_per_word": NO_WORD_LIMIT,
        **file["model"],
        "type": "WordPiece",
    }
    whole_text = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False}
    return {**file, "model": model, "pre_tokenizer": file.get("pre_tokenizer") or whole_text}
