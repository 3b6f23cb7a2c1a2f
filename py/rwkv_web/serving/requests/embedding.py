"""The options of an embedding request."""

from dataclasses import dataclass

from rwkv_web.serving.options import OptionReader, unsupported
from rwkv_web.serving.requests.limits import MAX_EMBEDDING_INPUTS
from rwkv_web.serving.requests.texts import TextOrTokens, read_texts


@dataclass(frozen=True)
class EmbeddingOptions:
    """What to embed, and how to write the vectors."""

    inputs: list[TextOrTokens]
    encoding: str  # "float" or "base64"


def read_embedding_options(
    options: OptionReader, vocabulary_size: int, width: int
) -> EmbeddingOptions:
    """Take them from a request, for a model whose embeddings have `width` values."""
    inputs = read_texts("input", options.take("input"), vocabulary_size, MAX_EMBEDDING_INPUTS)
    if options.integer("dimensions", width, 1, 2**31 - 1) != width:
        raise unsupported("dimensions", f"this model's embeddings always have {width:,} values.")
    return EmbeddingOptions(inputs, options.choice("encoding_format", "float", ("float", "base64")))
