"""rwkv7.c's export: a header of sizes, then unnamed tensors in a fixed order."""

import struct
from collections.abc import Awaitable, Callable, Sequence
from math import prod
from typing import NamedTuple

from rwkv_web.errors import FileError
from rwkv_web.formats.container import Container
from rwkv_web.formats.dtypes import F16, F32, DType
from rwkv_web.formats.limits import check_count, checked_tensor, damaged
from rwkv_web.formats.tensor import Shape, Tensor
from rwkv_web.sources import Source

MAGIC = b"rwkv7.c\0"
HEADER = struct.Struct("<8s12i")
SHORT_HEADER = struct.Struct("<8s9i")  # from before DeepEmbed


class Header(NamedTuple):
    quant: int
    head_size: int
    width: int
    layers: int
    vocab: int
    w_rank: int
    a_rank: int
    g_rank: int
    v_rank: int
    deep_embed: int = 0
    deep_attention: int = 0
    s_rank: int = 0


def layout(header: Header, ffn: int) -> dict[str, Shape]:
    """The tensors of the main file, in order."""
    width, s_rank = header.width, header.s_rank

    def vectors(names: str) -> dict[str, Shape]:
        return dict.fromkeys(names.split(), (width,))

    def factors(name: str, rank: int) -> dict[str, Shape]:
        return {f"att.{name}1": (width, rank), f"att.{name}2": (rank, width)}

    shapes: dict[str, Shape] = {"emb.weight": (header.vocab, width)}
    shapes |= vectors("blocks.0.ln0.weight blocks.0.ln0.bias")
    for layer in range(header.layers):
        block = vectors("ln1.weight ln1.bias ln2.weight ln2.bias")
        block |= vectors("att.x_r att.x_w att.x_k att.x_v att.x_a att.x_g att.w0")
        block["att.r_k"] = (width // header.head_size, header.head_size)
        block |= factors("w", header.w_rank) | factors("a", header.a_rank) | vectors("att.a0")
        block |= factors("g", header.g_rank)
        if layer:
            block |= dict(reversed(factors("v", header.v_rank).items())) | vectors("att.v0")
        block |= vectors("att.k_k att.k_a")
        for name in ("receptance", "key", "value", "output"):
            block[f"att.{name}.weight"] = (width, width)
        block |= vectors("att.ln_x.weight att.ln_x.bias ffn.x_k")
        block |= {"ffn.key.weight": (ffn, width), "ffn.value.weight": (width, ffn)}
        if header.deep_embed:
            block |= {"ffn.s1": (width, s_rank), "ffn.s2": (s_rank, ffn), "ffn.s0": (ffn,)}
            block["ffn.s_emb_x.weight"] = (s_rank**2, width)
        shapes |= {f"blocks.{layer}.{name}": shape for name, shape in block.items()}
    return shapes | vectors("ln_out.weight ln_out.bias") | {"head.weight": (header.vocab, width)}


def extra_layout(header: Header) -> dict[str, Shape]:
    """The tensors of the `.extra` file, which has no header."""
    shape = (header.vocab, header.s_rank**2)
    return {f"blocks.{layer}.ffn.s_emb.weight": shape for layer in range(header.layers)}


async def read(
    source: Source,
    others: Sequence[Source],
    beside: Callable[[Source, str], Awaitable[Source | None]],
) -> Container:
    """The `.extra` file is one of `others`, or else is found by name with `beside`."""
    header, start, ffn = _settle(source, (await source.read(0, HEADER.size)).tobytes())
    dtype = F16 if header.quant else F32
    container = Container("rwkv7.c", [source], _tensors(source, start, layout(header, ffn), dtype))
    if header.deep_embed:
        shapes, name = extra_layout(header), f"{source.name}.extra"
        size = _count(shapes) * dtype.block_bytes
        extra = await beside(source, name) or next((s for s in others if s.size == size), None)
        if extra is None:
            raise FileError(
                f"{source.name} is a DeepEmbed model whose tables are in a second file, which is "
                f"missing: open it together with its .extra file, of {size:,} bytes."
            )
        if extra.size != size:
            raise damaged(extra, f"it is cut off or is another model's: it needs {size:,} bytes")
        container.files.append(extra)
        container.tensors |= _tensors(extra, 0, shapes, dtype)
    return container


def _settle(source: Source, head: bytes) -> tuple[Header, int, int]:
    """The header's length and the FFN's width are not stored, but only one pair fits the size."""
    for form in (HEADER, SHORT_HEADER):
        header = Header(*form.unpack_from(head)[1:])
        if min(header[1:5]) <= 0 or min(header[5:9]) < 0 or header.width % header.head_size:
            raise damaged(source, "its header holds impossible sizes")
        if header.quant not in (0, 1):
            raise FileError(
                f"{source.name} has the unknown quantisation {header.quant}. Export it as f32."
            )
        check_count(source, 30 * header.layers)
        if {header.deep_embed, header.deep_attention} - {0, 1} or header.s_rank < 0:
            continue  # these are not sizes, but the first weights after a short header
        if header.deep_attention:
            raise FileError(
                f"{source.name} is RWKV-7b (DeepEmbed attention), another architecture, which does "
                "not run here. Use an RWKV-7 or 7a model."
            )
        size = 2 if header.quant else 4
        fixed = _count(layout(header, 0))
        step = _count(layout(header, 1)) - fixed
        ffn, rest = divmod(source.size - form.size - fixed * size, step * size)
        if ffn > 0 and not rest:
            return header, form.size, ffn
    raise FileError(
        f"{source.name} is cut off or damaged: its {source.size:,} bytes do not fit the sizes in "
        "its header. Download or export it again."
    )


def _count(shapes: dict[str, Shape]) -> int:
    return sum(prod(shape) for shape in shapes.values())


def _tensors(source: Source, at: int, shapes: dict[str, Shape], dtype: DType) -> dict[str, Tensor]:
    tensors = {}
    for name, shape in shapes.items():
        tensors[name] = checked_tensor(source, name, at, shape, dtype)
        at += tensors[name].nbytes
    return tensors
