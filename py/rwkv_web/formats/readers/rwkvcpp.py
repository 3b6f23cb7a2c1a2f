"""The reader of rwkv.cpp's `.bin`: a short header, then each tensor's description and data."""

from rwkv_web.errors import FileError
from rwkv_web.formats import dtypes
from rwkv_web.formats.container import Container
from rwkv_web.formats.dtypes import DType
from rwkv_web.formats.limits import check_count, check_rank, checked_tensor, damaged, listed_twice
from rwkv_web.formats.readers.header import HeaderFile
from rwkv_web.formats.tensor import Tensor
from rwkv_web.sources import Source

HEADER_BYTES = 24
OLD_BLOCKS_VERSION = 100  # its quantised blocks have layouts that were later withdrawn
MAX_NAME_BYTES = 1024

TENSOR_TYPES: dict[int, DType] = {  # not GGUF's numbers
    0: dtypes.F32,
    1: dtypes.F16,
    2: dtypes.Q4_0,
    3: dtypes.Q4_1,
    7: dtypes.Q5_0,
    8: dtypes.Q5_1,
    9: dtypes.Q8_0,
    11: dtypes.Q2_K,
    12: dtypes.Q3_K,
    13: dtypes.Q4_K,
    14: dtypes.Q5_K,
    15: dtypes.Q6_K,
}


async def read(source: Source) -> Container:
    file = HeaderFile(source)
    version, vocab, width, layers = await file.parse(lambda file: file.unpack("<4x4i4x"))
    if source.size == HEADER_BYTES:
        raise damaged(source, "it is cut off after its header")
    tensors: dict[str, Tensor] = {}
    position = HEADER_BYTES
    while position < source.size:
        name, dtype, tensor = await file.parse(_record, at=position)
        if version == OLD_BLOCKS_VERSION and dtype.block > 1:
            raise FileError(
                f"{source.name} was quantised by an early rwkv.cpp, whose blocks are not "
                "supported. Quantise it again, or use the FP16 file."
            )
        if name in tensors:
            raise listed_twice(source, name)
        tensors[name] = tensor
        check_count(source, len(tensors))
        position = file.tell() + tensor.nbytes
    fields = {"n_vocab": vocab, "n_embed": width, "n_layer": layers}
    return Container("rwkv.cpp", [source], tensors, fields=fields)


def _record(file: HeaderFile) -> tuple[str, DType, Tensor]:
    """The next tensor with its name and stored type. The file is left at its data."""
    source = file.source
    rank, name_size, kind = file.unpack("<3i")
    check_rank(source, f"at byte {file.tell():,}", rank)
    if not 0 < name_size <= MAX_NAME_BYTES:
        raise damaged(source, f"the tensor name at byte {file.tell():,} has an impossible length")
    shape = file.unpack(f"<{rank}i")[::-1]
    name = file.text(name_size)
    if kind not in TENSOR_TYPES:
        raise FileError(
            f"{source.name} stores tensor {name!r:.100} as type {kind}, which is withdrawn or "
            "unknown. Quantise it again with a current rwkv.cpp, or use the FP16 file."
        )
    dtype = TENSOR_TYPES[kind]
    return name, dtype, checked_tensor(source, name, file.tell(), shape, dtype)
