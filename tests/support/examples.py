"""Tuning data for tests, and a way to see what a model would be taught by it."""

import json
import struct

import numpy as np

_BINIDX_TYPE_CODES = {"uint8": 1, "int32": 4, "int64": 5, "uint16": 8}


def chat(*texts, roles=("user", "assistant")):
    """Messages with these texts, by the two roles in turn."""
    return [{"role": roles[index % 2], "content": text} for index, text in enumerate(texts)]


def jsonl(rows, **options):
    return "".join(json.dumps(row, **options) + "\n" for row in rows)


def binidx(sequences, dtype="uint16", document_bounds=None):
    """The bytes of a .bin and of its .idx. By default each sequence of ids is a document."""
    if document_bounds is None:
        document_bounds = range(len(sequences) + 1)
    arrays = [np.array(list(sequence), dtype) for sequence in sequences]
    offsets = np.cumsum([0, *(array.nbytes for array in arrays)])[:-1]
    index = b"MMIDIDX\0\0"
    index += struct.pack("<QBQQ", 1, _BINIDX_TYPE_CODES[dtype], len(arrays), len(document_bounds))
    index += np.array([len(array) for array in arrays], "<i4").tobytes()
    index += offsets.astype("<i8").tobytes()
    index += np.array(document_bounds, "<i8").tobytes()
    return b"".join(array.tobytes() for array in arrays), index


async def taught(engine, examples, **options):
    """Each example as text, with its scored parts [in brackets]."""
    preview = await engine.preview_examples(examples, **options)
    return [
        "".join(f"[{part.text}]" if part.scored else part.text for part in example.parts)
        for example in preview.shown
    ]
