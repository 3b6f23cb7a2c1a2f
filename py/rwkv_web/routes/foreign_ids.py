"""Telling this model's token ids from OpenAI's, in a request for embeddings.

By default, LangChain's OpenAIEmbeddings encodes each text with OpenAI's tokenizer and sends the
lists of ids. This model would read them as other text, and give that text's vector.
"""

from rwkv_web.errors import OptionError
from rwkv_web.loaded import LoadedModel
from rwkv_web.routes.http import Json
from rwkv_web.serving.requests.limits import MAX_EMBEDDING_INPUTS
from rwkv_web.serving.requests.texts import read_texts
from rwkv_web.text.tokenizers import Tokenizer

_OPENAI_MODEL_PREFIX = "text-embedding-"
_ANY_VOCABULARY_SIZE = 2**32
_ADVICE = "Send text. In LangChain, give OpenAIEmbeddings check_embedding_ctx_length=False."


def check_token_ids(request: Json, model: LoadedModel) -> list[str]:
    """Refuse ids that are evidently another tokenizer's. Returns a warning for those that may be.

    A request that names no model, or has one flat list of ids, is not LangChain's.
    """
    name = request.get("model")
    inputs = request.get("input")
    has_id_lists = isinstance(inputs, list) and any(isinstance(each, list) for each in inputs)
    tokenizer = model.base.tokenizer
    if not name or not has_id_lists or tokenizer is None:
        return []

    texts = read_texts("input", inputs, _ANY_VOCABULARY_SIZE, MAX_EMBEDDING_INPUTS)
    id_lists = [text for text in texts if isinstance(text, list)]
    is_for_openai = name.startswith(_OPENAI_MODEL_PREFIX)
    if is_for_openai or not all(_is_own_encoding(ids, tokenizer) for ids in id_lists):
        message = f"The input holds token ids that are not this model's. {_ADVICE}"
        raise OptionError(message, option="input")
    return [f"The input was read as this model's own token ids. If they are not: {_ADVICE}"]


def _is_own_encoding(ids: list[int], tokenizer: Tokenizer) -> bool:
    """Whether encoding the ids' text gives them back. Another tokenizer's ids seldom do."""
    if max(ids, default=0) >= len(tokenizer.token_bytes):
        return False
    encoded = tokenizer.encode(tokenizer.decode(ids))
    return _without_ends(encoded, tokenizer) == _without_ends(ids, tokenizer)


def _without_ends(ids: list[int], tokenizer: Tokenizer) -> list[int]:
    return [token for token in ids if token not in tokenizer.end_ids]
