"""Finds a model's files and joins their slices."""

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
_BY_COLUMNS = ("tok_embeddings.weight", ".attention.wo.weight", ".feed_forward.w2.weight")


@dataclass(frozen=True)
class Llama:
    files: list[Source]
    sizes: dict[str, int]
    tokens: list[tuple[bytes, float]]
    tensors: dict[str, Tensor]
    extras: dict[str, Tensor]  # those that no LLaMA has


async def find_model(folder: Path, prefix: str) -> Path:
    """The first part. Files are told by content, so an earlier output is not taken for one."""
    if not folder.is_dir():
        raise FileError(f"There is no folder at {folder}. Check the path.")
    named = [s for s in open_path(folder) if s.name.startswith(prefix)]
    found = []
    for source in named:
        with closing(source):
            if not _LATER_PART.search(source.name) and await sniff(source) == "llama":
                found.append(source.name)
    exact = [name for name in found if name in (prefix, f"{prefix}.bin")]
    if len(exact or found) == 1:
        return folder / (exact or found)[0]
    if found:
        raise FileError(
            f"Several models in {folder} begin with {prefix!r}: {', '.join(found)}. "
            "Give a longer prefix."
        )
    raise FileError(f"No legacy LLaMA file in {folder} begins with {prefix!r}. Check the prefix.")


def default_output(first: Source) -> Path:
    folder = first.path.parent if isinstance(first, FileSource) else Path()
    return folder / f"{first.name.removesuffix('.bin')}-to-torch.pth"


async def open_llama(given: Sequence[Source], opened: ExitStack) -> Llama:
    """Later parts are among `given`, or beside the first. `opened` closes the latter."""
    files, by_name = [given[0]], {source.name: source for source in given}
    while True:
        name = f"{files[0].name}.{len(files)}"
        if not (file := by_name.get(name) or await files[0].sibling(name)):
            break
        opened.callback(file.close)
        if (kind := await sniff(file)) != "llama":
            raise not_a_model(file, kind if kind in ("lfs", "html", "empty") else "unknown")
        files.append(file)
    for other in given:
        if other not in files and await sniff(other) == "llama":
            raise FileError(
                f"{other.name} does not follow {files[-1].name}: it is another model, or a part "
                "between them is missing. Name one model's first file."
            )

    first, *rest = parts = [await ggml.read(file) for file in files]
    for file, part in zip(files[1:], rest, strict=True):
        if part.sizes != first.sizes or _layout(part) != _layout(first):
            raise FileError(
                f"{file.name} does not hold the same tensors as {files[0].name}. One of them is "
                "cut off, or belongs to another model."
            )
    tensors = {name: _joined(name, [p.tensors[name] for p in parts]) for name in first.tensors}
    shapes = _shapes(first.sizes, tensors)
    for name, shape in shapes.items():
        if name not in tensors:
            raise FileError(f"{files[0].name} lacks the tensor {name}. It may be cut off.")
        if tensors[name].shape != shape:
            raise FileError(
                f"In {files[0].name}, {name} has the shape {list(tensors[name].shape)}, not "
                f"{list(shape)}. The part {files[0].name}.{len(files)} may be missing."
            )
    model = {name: tensors.pop(name) for name in shapes}
    return Llama(files, first.sizes, first.tokens, model, tensors)


def _layout(part: ggml.Part) -> dict[str, object]:
    return {name: (tensor.shape, tensor.dtype) for name, tensor in part.tensors.items()}


def _joined(name: str, slices: Sequence[Tensor]) -> Tensor:
    if len(slices) == 1 or slices[0].ndim == 1:
        return slices[0]
    if not name.endswith(_BY_COLUMNS):
        return concatenate(slices)
    rows, dtype = slices[0].shape[0], slices[0].dtype
    columns = sum(shard.shape[1] for shard in slices)

    async def fetch(first: int, last: int) -> Bytes:
        start, stop = first // columns, -(-last // columns)
        data = np.hstack([await shard.read(start, stop) for shard in slices]).reshape(-1)
        skipped = dtype.row_bytes(first - start * columns)
        return data[skipped : skipped + dtype.row_bytes(last - first)]

    return Tensor((rows, columns), dtype, fetch)


def _shapes(sizes: dict[str, int], tensors: dict[str, Tensor]) -> dict[str, Shape]:
    vocab, width = sizes["vocab_size"], sizes["dim"]
    gate = tensors.get("layers.0.feed_forward.w1.weight")
    ffn = gate.shape[0] if gate else 0
    layer: dict[str, Shape] = {
        **{f"attention.w{name}": (width, width) for name in "qkvo"},
        **{"feed_forward.w1": (ffn, width), "feed_forward.w2": (width, ffn)},
        **{"feed_forward.w3": (ffn, width), "attention_norm": (width,), "ffn_norm": (width,)},
    }
    shapes = {"tok_embeddings": (vocab, width), "norm": (width,), "output": (vocab, width)}
    for index in range(sizes["n_layers"]):
        shapes |= {f"layers.{index}.{part}": shape for part, shape in layer.items()}
    return {f"{name}.weight": shape for name, shape in shapes.items()}
