"""What a pickle's instructions build, in place of the objects that they name."""

from dataclasses import dataclass, field
from typing import Any

from rwkv_web.formats.dtypes import SCALAR_TYPES, DType
from rwkv_web.formats.limits import are_counts


@dataclass(frozen=True)
class Storage:
    """A flat array of `count` elements, whose bytes lie outside the pickle under `key`."""

    key: str
    dtype: DType
    count: int


@dataclass(frozen=True)
class View:
    """A tensor as the pickle gives it. A part that is not made of counts is None."""

    storage: Storage
    dtype: DType
    offset: int | None
    shape: tuple[int, ...] | None
    strides: tuple[int, ...] | None


@dataclass(frozen=True)
class Global:
    """A class or function, by its name alone."""

    name: str


@dataclass(eq=False, repr=False)
class Placeholder(dict[str, Any]):
    """Stands for an object of any other class. It has items if that class is a dictionary."""

    name: str
    parts: list[Any] = field(default_factory=list)  # its arguments, state and elements


# The storage class and the dtype of each element type.
TORCH_TYPES = {
    "F64": ("torch.DoubleStorage", "torch.float64"),
    "F32": ("torch.FloatStorage", "torch.float32"),
    "F16": ("torch.HalfStorage", "torch.float16"),
    "BF16": ("torch.BFloat16Storage", "torch.bfloat16"),
    "I64": ("torch.LongStorage", "torch.int64"),
    "I32": ("torch.IntStorage", "torch.int32"),
    "I16": ("torch.ShortStorage", "torch.int16"),
    "I8": ("torch.CharStorage", "torch.int8"),
    "U8": ("torch.ByteStorage", "torch.uint8", "torch.storage.UntypedStorage"),
    "BOOL": ("torch.BoolStorage", "torch.bool"),
    "U16": ("torch.uint16",),
    "U32": ("torch.uint32",),
    "U64": ("torch.uint64",),
    "F8_E4M3": ("torch.float8_e4m3fn",),
    "F8_E5M2": ("torch.float8_e5m2",),
}
TYPES = {name: SCALAR_TYPES[kind] for kind, names in TORCH_TYPES.items() for name in names}

_PLAIN_TENSORS = (Global("torch.Tensor"), Global("torch.nn.parameter.Parameter"))


def rebuild_tensor(name: str, arguments: tuple[Any, ...]) -> View | None:
    """The tensor that a call of PyTorch's function `name` stands for, if it stands for one."""
    if name == "torch._tensor._rebuild_from_type_v2":  # a tensor that was given attributes
        match arguments:
            case (Global(inner), Global() as kind, tuple(given), _) if kind in _PLAIN_TENSORS:
                name, arguments = inner, given
    function = name.removeprefix("torch._utils.")
    match arguments:
        case (Storage() as storage, offset, shape, strides, *rest):
            if function in ("_rebuild_tensor", "_rebuild_tensor_v2"):
                return _view(storage, storage.dtype, offset, shape, strides)
            # The newer element types have untyped storages, and come after the flag and the hooks.
            if function == "_rebuild_tensor_v3" and len(rest) > 2 and isinstance(rest[2], DType):
                return _view(storage, rest[2], offset, shape, strides)
        case (View() as view, *_):
            if function in ("_rebuild_parameter", "_rebuild_parameter_with_state"):
                return view
    return None


def _view(storage: Storage, dtype: DType, offset: Any, shape: Any, strides: Any) -> View:
    valid_offset = offset if are_counts([offset]) else None
    return View(storage, dtype, valid_offset, _counts_or_none(shape), _counts_or_none(strides))


def _counts_or_none(sizes: Any) -> tuple[int, ...] | None:
    if isinstance(sizes, tuple | list) and are_counts(sizes):
        return tuple(sizes)
    return None
