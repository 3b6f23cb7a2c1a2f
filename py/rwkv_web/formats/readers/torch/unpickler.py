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
    rebuild_tensor,
)
from rwkv_web.sources import Source

# How the names begin that a pickle of plain weights asks for.
_KNOWN_GLOBALS = ("collections.OrderedDict", "torch._utils._rebuild_", "torch.Size", "torch.device")
# The instructions that push their argument.
_LITERALS = {
    "INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT", "NONE",
    "UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8",
    "STRING", "BINSTRING", "SHORT_BINSTRING",
    "BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8",
}  # fmt: skip


async def refuse_unknown_globals(source: Source) -> None:
    """Raises if a file that is one bare pickle asks for anything that weights do not need."""

    def check(file: HeaderFile) -> None:
        with Unpickler(file) as unpickler:
            unpickler.load()
        if unpickler.unknown_global:
            raise unpickler.refusal(unpickler.unknown_global)

    await HeaderFile(source).parse(check)


class Unpickler:
    """Reads the pickles of one file in turn, noting each storage that they mention.

    Their values last until the `with` block ends.
    """

    def __init__(self, file: HeaderFile) -> None:
        self.source = file.source
        self.storages: dict[str, Storage] = {}
        self.unknown_global: str | None = None  # the first name that plain weights do not need
        self._file = file
        self._stack: list[Any] = []
        self._marked_stacks: list[list[Any]] = []  # the stacks that marks have set aside
        self._memo: dict[int, Any] = {}
        self._collections: list[Any] = []
        self._tuple_depths: dict[int, int] = {}  # of tuples in tuples, by id

    def __enter__(self) -> "Unpickler":
        return self

    def __exit__(self, *_: object) -> None:
        """Empties each collection, since freeing a deep nest recurses, which can end Pyodide."""
        self._reset()
        for collection in self._collections:
            if not isinstance(collection, tuple):
                collection.clear()
        self._collections = []
        self._tuple_depths = {}

    def _reset(self) -> None:
        self._stack = []
        self._marked_stacks = []
        self._memo = {}

    def load(self) -> Any:
        """The value of the next pickle in the file."""
        self._reset()
        instructions = pickletools.genops(cast(IO[bytes], self._file))
        try:
            for step, (opcode, argument, _) in enumerate(instructions):
                if step > MAX_PICKLE_STEPS:
                    raise self._damaged(
                        f"it is over the limit of {MAX_PICKLE_STEPS:,} instructions"
                    )
                self._run(opcode.name, argument)
            return self._stack.pop()
        except (ValueError, TypeError, LookupError, AttributeError, Warning) as error:
            if self.unknown_global:
                raise self.refusal(self.unknown_global) from None
            raise self._damaged(f"{error!s:.80}") from None

    def _damaged(self, cause: str) -> FileError:
        return damaged(self.source, f"its pickle cannot be read ({cause})")

    def refusal(self, name: str, place: str = "its weights") -> FileError:
        """The error for a pickle that needs the class or function `name` to build `place`."""
        return FileError(
            f"The pickle in {self.source.name} asks for {name!r:.100} where {place} should be, so "
            "it was refused and nothing was run. If you trust the file, load it in PyTorch and "
            "save only its state_dict, as plain tensors."
        )

    def _run(self, opcode: str, argument: Any) -> None:
        """Runs one instruction. Those that end a MARK find its items in `stack`."""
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
                self._marked_stacks.append(stack)
                self._stack = []
            case "TUPLE" | "FROZENSET":
                self._stack = self._marked_stacks.pop()
                self._stack.append(self._track(tuple(stack)))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                count = int(opcode[-1])
                stack[-count:] = [self._track(tuple(stack[-count:]))]
            case "EMPTY_TUPLE":
                stack.append(())
            case "EMPTY_LIST" | "EMPTY_SET":
                stack.append(self._track([]))
            case "EMPTY_DICT":
                stack.append(self._track({}))
            case "NEWTRUE" | "NEWFALSE":
                stack.append(opcode == "NEWTRUE")
            case "APPEND":
                item = stack.pop()
                _elements(stack[-1]).append(item)
            case "APPENDS" | "ADDITEMS":
                self._stack = self._marked_stacks.pop()
                _elements(self._stack[-1]).extend(stack)
            case "SETITEM":
                _set_items(stack[-3], stack[-2:])
                del stack[-2:]
            case "SETITEMS":
                self._stack = self._marked_stacks.pop()
                _set_items(self._stack[-1], stack)
            case "GLOBAL":
                stack.append(self._resolve(*argument.split(" ", 1)))
            case "STACK_GLOBAL":
                stack[-2:] = [self._resolve(*stack[-2:])]
            case "INST":
                self._stack = self._marked_stacks.pop()
                kind = self._resolve(*argument.split(" ", 1))
                self._stack.append(self._call(kind, self._track(tuple(stack))))
            case "REDUCE" | "NEWOBJ":
                stack[-2:] = [self._call(*stack[-2:])]
            case "NEWOBJ_EX":
                stack[-3:] = [self._call(stack[-3], self._track(tuple(stack[-2:])))]
            case "BINPERSID":
                stack[-1] = self._storage(stack[-1])
            case "BUILD":  # on a state dict, its `_metadata`
                state = stack.pop()
                if isinstance(stack[-1], Placeholder):
                    stack[-1].parts.append(state)
            case "POP" if stack:
                stack.pop()
            case "POP" | "POP_MARK":
                self._stack = self._marked_stacks.pop()
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise ValueError(f"torch.save does not write the instruction {opcode}")

    def _track(self, collection: Any) -> Any:
        """Notes a new collection for `__exit__`. Tuples cannot be emptied, so may not nest deep."""
        self._collections.append(collection)
        if isinstance(collection, tuple):
            depths = (self._tuple_depths.get(id(item), 0) for item in collection)
            depth = 1 + max(depths, default=0)
            self._tuple_depths[id(collection)] = depth
            if depth > MAX_TUPLE_DEPTH:
                raise self._damaged(f"it nests tuples over the limit of {MAX_TUPLE_DEPTH} deep")
        return collection

    def _resolve(self, module: object, name: object) -> DType | Global:
        """The value that stands for an imported name. Nothing is really imported."""
        if not isinstance(module, str) or not isinstance(name, str):
            raise ValueError("a name is not text")
        path = f"{module:.200}.{name:.200}"
        if path not in TYPES and not path.startswith(_KNOWN_GLOBALS):
            self.unknown_global = self.unknown_global or path
        return TYPES.get(path) or Global(path)

    def _call(self, maker: object, arguments: object) -> object:
        """The value that stands for `maker(*arguments)`. Nothing is really called."""
        if not isinstance(maker, Global | Placeholder) or not isinstance(arguments, tuple):
            raise ValueError("a value is called wrongly")
        if maker.name == "collections.OrderedDict" and not arguments:
            return self._track({})
        view = rebuild_tensor(maker.name, arguments)
        if view is not None:
            return view
        if maker.name == "collections.Counter" and arguments and type(arguments[0]) is dict:
            return arguments[0]
        return self._track(Placeholder(maker.name, self._track([arguments])))

    def _storage(self, identity: object) -> object:
        """The storage that a persistent id describes."""
        match identity:
            case ("storage", DType() as dtype, str(key), _, int(count), *view):
                if are_counts([count]) and view in ([], [None]):
                    return self.storages.setdefault(key, Storage(key, dtype, count))
            case ("storage" | "module", Global() as kind, *_):  # "module" is in legacy files
                return kind
        raise ValueError("a storage is described wrongly")


def _elements(target: object) -> list[Any]:
    """The list that takes the elements which are appended to `target`."""
    if isinstance(target, Placeholder):
        return target.parts
    if not isinstance(target, list):
        raise ValueError("elements are added to something that is not a list")
    return target


def _set_items(mapping: object, items: list[Any]) -> None:
    """Add to a dictionary. `items` holds keys and values in turn. Every key becomes text."""
    if not isinstance(mapping, dict):
        raise ValueError("items are set on something that is not a dictionary")
    for key, value in zip(items[::2], items[1::2], strict=True):
        if not isinstance(key, str):  # only text is safe to hash
            key = str(key) if are_counts([key]) else f"({len(mapping)})"
        mapping[key] = value
