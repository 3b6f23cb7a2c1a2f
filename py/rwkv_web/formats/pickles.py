"""Reads the pickles that `torch.save` writes, as data.

`pickle.Unpickler` is not used even with a filter: it sets attributes on whatever the filter lets
through, and sizes its tables from numbers in the file. Here `pickletools` splits the stream into
instructions, and they build only plain values and the records below.
"""

import pickletools
from dataclasses import dataclass
from typing import IO, Any, cast

from rwkv_web.errors import FileError
from rwkv_web.formats.dtypes import PLAIN, DType
from rwkv_web.formats.header import HeaderFile
from rwkv_web.formats.limits import MAX_PICKLE_STEPS, are_counts, damaged


@dataclass(frozen=True)
class Storage:
    key: str
    dtype: DType
    count: int


@dataclass(frozen=True)
class View:
    """A tensor as the pickle gives it. Only the storage and the type have been checked."""

    storage: Storage
    dtype: DType
    offset: object
    shape: object
    strides: object


@dataclass(frozen=True)
class _Global:
    name: str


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
_TYPES = {name: PLAIN[kind] for kind, names in TORCH_TYPES.items() for name in names}

# Trainers save these beside the weights. Their values are of no use here and become None.
_IGNORED = {"torch.device", "torch.Size", "builtins.set", "__builtin__.set", "_codecs.encode"}
_CALLABLE = _IGNORED | {
    "collections.OrderedDict",
    "torch._utils._rebuild_tensor_v2",
    "torch._utils._rebuild_tensor_v3",
    "torch._utils._rebuild_parameter",
    "torch._utils._rebuild_parameter_with_state",
}

_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "NONE"),
    *("BINUNICODE", "SHORT_BINUNICODE", "BINSTRING", "SHORT_BINSTRING"),
    *("BINBYTES", "SHORT_BINBYTES"),
}


class Unpickler:
    """Reads the pickles of one file in turn, noting each storage that they mention."""

    def __init__(self, file: HeaderFile) -> None:
        self.storages: dict[str, Storage] = {}
        self._file = file
        self._stack: list[Any] = []
        self._outer: list[list[Any]] = []  # the stacks that marks have set aside
        self._memo: dict[int, Any] = {}

    def load(self) -> Any:
        self._stack, self._outer, self._memo = [], [], {}
        instructions = pickletools.genops(cast(IO[bytes], self._file))
        try:
            for step, (opcode, argument, _) in enumerate(instructions):
                if step > MAX_PICKLE_STEPS:
                    raise ValueError(f"it is over the limit of {MAX_PICKLE_STEPS:,} instructions")
                self._run(opcode.name, argument)
            return self._stack.pop()
        except (ValueError, TypeError, LookupError, AttributeError, Warning) as error:
            raise damaged(self._file.source, f"its pickle cannot be read ({error!s:.80})") from None

    def _run(self, opcode: str, argument: Any) -> None:
        stack = self._stack
        match opcode:
            case _ if opcode in _LITERALS:
                stack.append(argument)
            case "BINPUT" | "LONG_BINPUT":
                self._memo[argument] = stack[-1]
            case "MEMOIZE":
                self._memo[len(self._memo)] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(self._memo[argument])
            case "MARK":
                self._outer.append(stack)
                self._stack = []
            case "TUPLE" | "FROZENSET":
                self._stack = self._outer.pop()
                self._stack.append(tuple(stack))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                count = int(opcode[-1])
                stack[-count:] = [tuple(stack[-count:])]
            case "EMPTY_TUPLE":
                stack.append(())
            case "EMPTY_LIST" | "EMPTY_SET":
                stack.append([])
            case "EMPTY_DICT":
                stack.append({})
            case "NEWTRUE" | "NEWFALSE":
                stack.append(opcode == "NEWTRUE")
            case "APPEND":
                item = stack.pop()
                stack[-1].append(item)
            case "APPENDS" | "ADDITEMS":
                self._stack = self._outer.pop()
                self._stack[-1].extend(stack)
            case "SETITEM":
                _set_items(stack[-3], stack[-2:])
                del stack[-2:]
            case "SETITEMS":
                self._stack = self._outer.pop()
                _set_items(self._stack[-1], stack)
            case "GLOBAL" | "INST":
                stack.append(self._resolve(*argument.split(" ", 1)))
            case "STACK_GLOBAL":
                stack[-2:] = [self._resolve(*stack[-2:])]
            case "REDUCE":
                stack[-2:] = [_call(*stack[-2:])]
            case "BINPERSID":
                stack[-1] = self._storage(stack[-1])
            case "BUILD":  # a state dict's `_metadata`
                stack.pop()
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise ValueError(f"torch.save does not write the instruction {opcode}")

    def _resolve(self, module: object, name: object) -> DType | _Global:
        if not isinstance(module, str) or not isinstance(name, str):
            raise ValueError("a name is not text")
        path = f"{module}.{name}"
        if path in _TYPES:
            return _TYPES[path]
        if path in _CALLABLE:
            return _Global(path)
        raise FileError(
            f"The pickle in {self._file.source.name} asks for {path!r:.100}, which plain weights "
            "do not need, so it was refused and nothing was run. If you trust the file, load it "
            "in PyTorch and save only its state_dict."
        )

    def _storage(self, identity: object) -> Storage:
        match identity:
            case ("storage", DType() as dtype, str(key), _, int(count), *view):
                if are_counts([count]) and view in ([], [None]):
                    return self.storages.setdefault(key, Storage(key, dtype, count))
        raise ValueError("a storage is described wrongly")


def _set_items(mapping: object, items: list[Any]) -> None:
    if not isinstance(mapping, dict):
        raise ValueError("items are set on something that is not a dictionary")
    for key, value in zip(items[::2], items[1::2], strict=True):
        if isinstance(key, str):  # only these can name a weight, and they are safe to hash
            mapping[key] = value


def _call(function: object, arguments: object) -> object:
    name = function.name.removeprefix("torch._utils.") if isinstance(function, _Global) else None
    match name, arguments:
        case "collections.OrderedDict", ():
            return {}
        case "_rebuild_tensor_v2", (Storage() as storage, offset, shape, strides, *_):
            return View(storage, storage.dtype, offset, shape, strides)
        case "_rebuild_tensor_v3", (
            Storage() as storage,
            at,
            shape,
            strides,
            _,
            _,
            DType() as kind,
            *_,
        ):
            return View(storage, kind, at, shape, strides)
        case "_rebuild_parameter" | "_rebuild_parameter_with_state", (View() as view, *_):
            return view
        case _ if name in _IGNORED:
            return None
    raise ValueError(f"{name or 'a value'} is called wrongly")
