"""Opens a legacy LLaMA model.

A large one comes in parts (`X.bin`, `X.bin.1`, ...), each of which holds a slice of every matrix.
"""

import re
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rwkv_web.arrays import Bytes
from rwkv_web.errors import FileError
from rwkv_web.formats.readers import ggml
from rwkv_web.formats.sniff import not_a_model, sniff
from rwkv_web.formats.tensor import Shape, Tensor, concatenate
from rwkv_web.sources import FileSource, Source
from rwkv_web.sources.local import open_path

_LATER_PART = re.compile(r"\.\d+$")
# These matrices are split among the parts by columns, and all others by rows.
_SPLIT_BY_COLUMNS = ("tok_embeddings.weight", ".attention.wo.weight", ".feed_forward.w2.weight")


@dataclass(frozen=True)
class Llama:
    """A model with its parts joined, under Meta's names."""

    files: list[Source]
    sizes: dict[str, int]  # the header's hyperparameters
    tokens: list[tuple[bytes, float]]  # each with its score
    tensors: dict[str, Tensor]
    extras: dict[str, Tensor]  # those that no LLaMA has


async def find_model(folder: Path, prefix: str) -> Path:
    """The first part of the one model in the folder whose name begins with `prefix`.

    Files are told by their content, so that an earlier output is not taken for a model.
    """
    if not folder.is_dir():
        raise FileError(f"There is no folder at {folder}. Check the path.")
    found = []
    for source in open_path(folder):
        if source.name.startswith(prefix) and not _LATER_PART.search(source.name):
            with closing(source):
                if await sniff(source) == "llama":
                    found.append(source.name)
    exact = [name for name in found if name in (prefix, f"{prefix}.bin")]
    candidates = exact or found
    if not candidates:
        raise FileError(
            f"No legacy LLaMA file in {folder} begins with {prefix!r}. Check the prefix."
        )
    if len(candidates) > 1:
        raise FileError(
            f"Several models in {folder} begin with {prefix!r}: {', '.join(found)}. "
            "Give a longer prefix."
        )
    return folder / candidates[0]


def default_output(first: Source) -> Path:
    """Where the result goes unless the user says: beside the first part."""
    folder = first.path.parent if isinstance(first, FileSource) else Path()
    return folder / f"{first.name.removesuffix('.bin')}-to-torch.pth"


async def open_llama(given: Sequence[Source], cleanup: ExitStack) -> Llama:
    """Open the model whose first part is `given[0]`. `cleanup` closes the later parts."""
    files = await _find_parts(given, cleanup)
    parts = [await ggml.read(file) for file in files]
    first = parts[0]
    for file, part in zip(files, parts, strict=True):
        if part.sizes != first.sizes or _tensor_table(part) != _tensor_table(first):
            raise FileError(
                f"{file.name} does not hold the same tensors as {files[0].name}. One of them is "
                "cut off, or belongs to another model."
            )

    tensors = {name: _join(name, [part.tensors[name] for part in parts]) for name in first.tensors}
    shapes = _expected_shapes(first.sizes, tensors)
    for name, shape in shapes.items():
        if name not in tensors:
            raise FileError(
                f"{files[0].name} lacks the tensor {name}. It may be cut off.",
                reason="missing-tensor",
                file=files[0].name,
                tensor=name,
            )
        if tensors[name].shape != shape:
            raise FileError(
                f"In {files[0].name}, {name} has the shape {list(tensors[name].shape)}, not "
                f"{list(shape)}. The part {files[0].name}.{len(files)} may be missing."
            )
    weights = {name: tensors[name] for name in shapes}
    extras = {name: tensor for name, tensor in tensors.items() if name not in shapes}
    return Llama(files, first.sizes, first.tokens, weights, extras)


async def _find_parts(given: Sequence[Source], cleanup: ExitStack) -> list[Source]:
    """All parts in order. The later ones are among `given`, or lie beside the first."""
    first = given[0]
    by_name = {source.name: source for source in given}
    files = [first]
    while True:
        name = f"{first.name}.{len(files)}"
        file = by_name.get(name) or await first.sibling(name)
        if file is None:
            break
        cleanup.callback(file.close)
        kind = await sniff(file)
        if kind != "llama":
            raise not_a_model(file, kind if kind in ("lfs", "html", "empty") else "unknown")
        files.append(file)

    for other in given:
        if other not in files and await sniff(other) == "llama":
            raise FileError(
                f"{other.name} does not follow {files[-1].name}: it is another model, or a part "
                "between them is missing. Name one model's first file."
            )
    return files


def _tensor_table(part: ggml.Part) -> dict[str, object]:
    """The shape and type of each tensor, which all parts of a model have in common."""
    return {name: (tensor.shape, tensor.dtype) for name, tensor in part.tensors.items()}


def _join(name: str, slices: Sequence[Tensor]) -> Tensor:
    """A whole tensor from each part's slice of it. Every part holds a vector whole."""
    if len(slices) == 1 or slices[0].ndim == 1:
        return slices[0]
    if name.endswith(_SPLIT_BY_COLUMNS):
        return _join_columns(slices)
    return concatenate(slices)


def _join_columns(slices: Sequence[Tensor]) -> Tensor:
    """Matrices side by side, still lazy and still quantised."""
    rows = slices[0].shape[0]
    columns = sum(matrix.shape[1] for matrix in slices)
    dtype = slices[0].dtype

    async def fetch(first: int, last: int) -> Bytes:
        """The bytes of the elements from `first` up to `last`, cut out of whole rows."""
        first_row = first // columns
        end_row = (last + columns - 1) // columns
        data = np.hstack([await matrix.read(first_row, end_row) for matrix in slices]).reshape(-1)
        start = dtype.row_bytes(first - first_row * columns)
        return data[start : start + dtype.row_bytes(last - first)]

    return Tensor((rows, columns), dtype, fetch)


def _expected_shapes(sizes: dict[str, int], tensors: dict[str, Tensor]) -> dict[str, Shape]:
    """The shape of every tensor that a LLaMA of these sizes has."""
    vocab = sizes["vocab_size"]
    width = sizes["dim"]
    gate = tensors.get("layers.0.feed_forward.w1.weight")
    ffn = gate.shape[0] if gate else 0
    layer: dict[str, Shape] = {
        "attention.wq": (width, width),
        "attention.wk": (width, width),
        "attention.wv": (width, width),
        "attention.wo": (width, width),
        "feed_forward.w1": (ffn, width),
        "feed_forward.w2": (width, ffn),
        "feed_forward.w3": (ffn, width),
        "attention_norm": (width,),
        "ffn_norm": (width,),
    }
    shapes = {"tok_embeddings": (vocab, width), "norm": (width,), "output": (vocab, width)}
    for index in range(sizes["n_layers"]):
        shapes |= {f"layers.{index}.{name}": shape for name, shape in layer.items()}
    return {f"{name}.weight": shape for name, shape in shapes.items()}
