"""Reads the pickles that `torch.save` writes, as data. Nothing is ever imported or called.

`pickle.Unpickler` is not used even with a filter: it sets attributes on whatever the filter lets
through, and sizes its tables from numbers in the file. Here `pickletools` splits the stream into
instructions, and they build only plain values and the records of `pickle_values`.
"""

import pickletools
from typing import IO, Any, cast

from rwkv_web.errors import FileError
from rwkv_web.formats.dtypes import DType
from rwkv_web.formats.limits import MAX_PICKLE_STEPS, MAX_TUPLE_DEPTH, are_counts, damaged
from rwkv_web.formats.readers.header import HeaderFile
from rwkv_web.formats.readers.torch.pickle_values import (
    TYPES,
    Global,
    Placeholder,
    Storage,
    rebuilt,
)

_USUAL = ("collections.OrderedDict", "torch._utils._rebuild_", "torch.Size", "torch.device")
_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT", "NONE"),
    *("UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8"),
    *("STRING", "BINSTRING", "SHORT_BINSTRING"),
    *("BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}


class Unpickler:
    """Reads the pickles of one file in turn, noting each storage that they mention.

    Their values last until the `with` block ends.
    """

    def __init__(self, file: HeaderFile) -> None:
        self.source = file.source
        self.storages: dict[str, Storage] = {}
        self.asked: str | None = None  # the first name that plain weights do not need
        self._file = file
        self._stack: list[Any] = []
        self._outer: list[list[Any]] = []  # the stacks that marks have set aside
        self._memo: dict[int, Any] = {}
        self._made: list[Any] = []
        self._depths: dict[int, int] = {}  # of tuples in tuples, by id

    def __enter__(self) -> "Unpickler":
        return self

    def __exit__(self, *_: object) -> None:
        """Empties each container: freeing a deep nest recurses, which can end Pyodide."""
        self._stack, self._outer, self._memo = [], [], {}
        for value in self._made:
            if not isinstance(value, tuple):
                value.clear()
        self._made, self._depths = [], {}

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
            if self.asked and "over the limit" not in str(error):
                raise self.refusal(self.asked) from None
            raise damaged(self.source, f"its pickle cannot be read ({error!s:.80})") from None

    def refusal(self, name: str, place: str = "its weights") -> FileError:
        return FileError(
            f"The pickle in {self.source.name} asks for {name!r:.100} where {place} should be, so "
            "it was refused and nothing was run. If you trust the file, load it in PyTorch and "
            "save only its state_dict, as plain tensors."
        )

    def _run(self, opcode: str, argument: Any) -> None:
        stack = self._stack
        match opcode:
            case _ if opcode in _LITERALS:
                stack.append(argument)
            case "PUT" | "BINPUT" | "LONG_BINPUT":
                self._memo[argument] = stack[-1]
            case "MEMOIZE":
                self._memo[len(self._memo)] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(self._memo[argument])
            case "MARK":
                self._outer.append(stack)
                self._stack = []
            case "TUPLE" | "FROZENSET":
                self._stack = self._outer.pop()
                self._stack.append(self._new(tuple(stack)))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                count = int(opcode[-1])
                stack[-count:] = [self._new(tuple(stack[-count:]))]
            case "EMPTY_TUPLE":
                stack.append(())
            case "EMPTY_LIST" | "EMPTY_SET":
                stack.append(self._new([]))
            case "EMPTY_DICT":
                stack.append(self._new({}))
            case "NEWTRUE" | "NEWFALSE":
                stack.append(opcode == "NEWTRUE")
            case "APPEND":
                item = stack.pop()
                _elements(stack[-1]).append(item)
            case "APPENDS" | "ADDITEMS":
                self._stack = self._outer.pop()
                _elements(self._stack[-1]).extend(stack)
            case "SETITEM":
                _set_items(stack[-3], stack[-2:])
                del stack[-2:]
            case "SETITEMS":
                self._stack = self._outer.pop()
                _set_items(self._stack[-1], stack)
            case "GLOBAL":
                stack.append(self._resolve(*argument.split(" ", 1)))
            case "STACK_GLOBAL":
                stack[-2:] = [self._resolve(*stack[-2:])]
            case "INST":
                self._stack = self._outer.pop()
                kind = self._resolve(*argument.split(" ", 1))
                self._stack.append(self._built(kind, self._new(tuple(stack))))
            case "REDUCE" | "NEWOBJ":
                stack[-2:] = [self._built(*stack[-2:])]
            case "NEWOBJ_EX":
                stack[-3:] = [self._built(stack[-3], self._new(tuple(stack[-2:])))]
            case "BINPERSID":
                stack[-1] = self._storage(stack[-1])
            case "BUILD":  # on a state dict, its `_metadata`
                state = stack.pop()
                if isinstance(stack[-1], Placeholder):
                    stack[-1].parts.append(state)
            case "POP" if stack:
                stack.pop()
            case "POP" | "POP_MARK":
                self._stack = self._outer.pop()
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise ValueError(f"torch.save does not write the instruction {opcode}")

    def _new(self, container: Any) -> Any:
        self._made.append(container)
        if isinstance(container, tuple):  # which cannot be emptied
            depth = 1 + max((self._depths.get(id(item), 0) for item in container), default=0)
            self._depths[id(container)] = depth
            if depth > MAX_TUPLE_DEPTH:
                raise ValueError(f"it nests tuples over the limit of {MAX_TUPLE_DEPTH} deep")
        return container

    def _resolve(self, module: object, name: object) -> DType | Global:
        if not isinstance(module, str) or not isinstance(name, str):
            raise ValueError("a name is not text")
        path = f"{module:.200}.{name:.200}"
        if path not in TYPES and not path.startswith(_USUAL):
            self.asked = self.asked or path
        return TYPES.get(path) or Global(path)

    def _built(self, maker: object, arguments: object) -> object:
        if not isinstance(maker, Global | Placeholder) or not isinstance(arguments, tuple):
            raise ValueError("a value is called wrongly")
        if maker.name == "collections.OrderedDict" and not arguments:
            return self._new({})
        if view := rebuilt(maker.name, arguments):
            return view
        if maker.name == "collections.Counter" and arguments and type(arguments[0]) is dict:
            return arguments[0]
        return self._new(Placeholder(maker.name, self._new([arguments])))

    def _storage(self, identity: object) -> object:
        match identity:
            case ("storage", DType() as dtype, str(key), _, int(count), *view):
                if are_counts([count]) and view in ([], [None]):
                    return self.storages.setdefault(key, Storage(key, dtype, count))
            case ("storage" | "module", Global() as kind, *_):  # "module" is in legacy files
                return kind
        raise ValueError("a storage is described wrongly")


def _elements(target: object) -> list[Any]:
    if isinstance(target, Placeholder):
        return target.parts
    if not isinstance(target, list):
        raise ValueError("elements are added to something that is not a list")
    return target


def _set_items(mapping: object, items: list[Any]) -> None:
    if not isinstance(mapping, dict):
        raise ValueError("items are set on something that is not a dictionary")
    for key, value in zip(items[::2], items[1::2], strict=True):
        if not isinstance(key, str):  # only text is safe to hash
            key = str(key if are_counts([key]) else f"({len(mapping)})")
        mapping[key] = value
