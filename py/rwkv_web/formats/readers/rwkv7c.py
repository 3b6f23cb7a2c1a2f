"""The reader of the model files of rwkv7.c, a program that runs RWKV-7 in plain C.

A file is a header of sizes, then unnamed tensors in a fixed order. A DeepEmbed model (RWKV-7a)
also has a table in each layer, with a row for each token. Those are in a second file, `.extra`.
"""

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
TENSORS_PER_LAYER = 30  # roughly, for the limit on their count


class Header(NamedTuple):
    """The numbers that follow the magic, in order."""

    quant: int  # 0 for f32, 1 for f16
    head_size: int
    width: int
    layers: int
    vocab: int
    w_rank: int  # this and the next three: the ranks of the time mix's low-rank pairs
    a_rank: int
    g_rank: int
    v_rank: int
    deep_embed: int = 0  # 1 for RWKV-7a
    deep_attention: int = 0  # 1 for RWKV-7b
    s_rank: int = 0  # the rank of DeepEmbed

    @property
    def dtype(self) -> DType:
        return F16 if self.quant else F32


def layout(header: Header, ffn_width: int) -> dict[str, Shape]:
    """The names and shapes of the main file's tensors, in order."""
    width, s_rank = header.width, header.s_rank

    def vectors(names: str) -> dict[str, Shape]:
        return dict.fromkeys(names.split(), (width,))

    def low_rank_pair(name: str, rank: int) -> dict[str, Shape]:
        return {f"att.{name}1": (width, rank), f"att.{name}2": (rank, width)}

    shapes: dict[str, Shape] = {"emb.weight": (header.vocab, width)}
    shapes |= vectors("blocks.0.ln0.weight blocks.0.ln0.bias")
    for layer in range(header.layers):
        block = vectors("ln1.weight ln1.bias ln2.weight ln2.bias")
        block |= vectors("att.x_r att.x_w att.x_k att.x_v att.x_a att.x_g att.w0")
        block["att.r_k"] = (width // header.head_size, header.head_size)
        block |= low_rank_pair("w", header.w_rank)
        block |= low_rank_pair("a", header.a_rank)
        block |= vectors("att.a0")
        block |= low_rank_pair("g", header.g_rank)
        if layer > 0:
            block |= {"att.v2": (header.v_rank, width), "att.v1": (width, header.v_rank)}
            block |= vectors("att.v0")
        block |= vectors("att.k_k att.k_a")
        for name in ("receptance", "key", "value", "output"):
            block[f"att.{name}.weight"] = (width, width)
        block |= vectors("att.ln_x.weight att.ln_x.bias ffn.x_k")
        block["ffn.key.weight"] = (ffn_width, width)
        block["ffn.value.weight"] = (width, ffn_width)
        if header.deep_embed:
            block["ffn.s1"] = (width, s_rank)
            block["ffn.s2"] = (s_rank, ffn_width)
            block["ffn.s0"] = (ffn_width,)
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
    find_beside: Callable[[Source, str], Awaitable[Source | None]],
) -> Container:
    """The model in `source` and, for DeepEmbed, in its `.extra` file.

    That file is found by its name with `find_beside`, or else by its size among `others`.
    """
    header, data_start, ffn_width = await _read_header(source)
    tensors = _tensors(source, data_start, layout(header, ffn_width), header.dtype)
    if not header.deep_embed:
        return Container("rwkv7.c", [source], tensors)

    shapes = extra_layout(header)
    size = _count_values(shapes) * header.dtype.block_bytes
    name = f"{source.name}.extra"
    extra = await find_beside(source, name)
    if extra is None:
        extra = next((other for other in others if other.size == size), None)
    if extra is None:
        raise FileError(
            f"{source.name} is a DeepEmbed model whose tables are in a second file, which is "
            f"missing: open it together with its .extra file, of {size:,} bytes.",
            reason="missing-file",
            file=source.name,
            missing=name,
        )
    if extra.size != size:
        raise damaged(extra, f"it is cut off or is another model's: it needs {size:,} bytes")
    tensors |= _tensors(extra, 0, shapes, header.dtype)
    return Container("rwkv7.c", [source, extra], tensors)


async def _read_header(source: Source) -> tuple[Header, int, int]:
    """The header, its length in bytes, and the FFN's width.

    The file says neither which of the two headers it has nor how wide the FFN is. So each header
    is tried, and the right one is that with which some width gives exactly the file's size.
    """
    first_bytes = (await source.read(0, HEADER.size)).tobytes()
    for header_struct in (HEADER, SHORT_HEADER):
        _magic, *numbers = header_struct.unpack_from(first_bytes)
        header = Header(*numbers)
        _check_sizes(source, header)
        flags_are_valid = header.deep_embed in (0, 1) and header.deep_attention in (0, 1)
        if not flags_are_valid or header.s_rank < 0:
            continue  # the header is short, and its "last three fields" were the first weights
        if header.deep_attention:
            raise FileError(
                f"{source.name} is RWKV-7b (DeepEmbed attention), another architecture, which does "
                "not run here. Use an RWKV-7 or 7a model."
            )
        ffn_width = _ffn_width(header, source.size - header_struct.size)
        if ffn_width is not None:
            return header, header_struct.size, ffn_width
    raise FileError(
        f"{source.name} is cut off or damaged: its {source.size:,} bytes do not fit the sizes in "
        "its header. Download or export it again.",
        reason="damaged",
        file=source.name,
    )


def _check_sizes(source: Source, header: Header) -> None:
    """Checks the fields that both lengths of header have."""
    sizes = (header.head_size, header.width, header.layers, header.vocab)
    ranks = (header.w_rank, header.a_rank, header.g_rank, header.v_rank)
    if min(sizes) <= 0 or min(ranks) < 0 or header.width % header.head_size:
        raise damaged(source, "its header holds impossible sizes")
    if header.quant not in (0, 1):
        raise FileError(
            f"{source.name} has the unknown quantisation {header.quant}. Export it as f32."
        )
    check_count(source, TENSORS_PER_LAYER * header.layers)


def _ffn_width(header: Header, data_bytes: int) -> int | None:
    """The FFN's width with which the tensors take exactly `data_bytes`, if there is one."""
    # Their size is linear in that width, so the sizes at the widths 0 and 1 give the whole line.
    value_bytes = header.dtype.block_bytes
    bytes_without_ffn = _count_values(layout(header, 0)) * value_bytes
    bytes_per_channel = _count_values(layout(header, 1)) * value_bytes - bytes_without_ffn
    width, remainder = divmod(data_bytes - bytes_without_ffn, bytes_per_channel)
    return width if width > 0 and remainder == 0 else None


def _count_values(shapes: dict[str, Shape]) -> int:
    return sum(prod(shape) for shape in shapes.values())


def _tensors(
    source: Source, offset: int, shapes: dict[str, Shape], dtype: DType
) -> dict[str, Tensor]:
    """Tensors that follow each other in the file, from `offset` on."""
    tensors = {}
    for name, shape in shapes.items():
        tensors[name] = checked_tensor(source, name, offset, shape, dtype)
        offset += tensors[name].nbytes
    return tensors
