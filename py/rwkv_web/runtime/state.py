"""All that a model remembers of what it has read, as a value.

As bytes: the magic, u32 format version, u32 header length, a JSON header
`{"rwkv": version, "pieces": {name: shape}}`, then each array in that order as f32. The header
also has `"model": fingerprint` if it is known which model made the state.
"""

import json
import math
from collections.abc import Mapping
from functools import cached_property
from hashlib import sha256
from types import MappingProxyType
from typing import Any

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.errors import FileError, OptionError
from rwkv_web.formats.envelope import Envelope
from rwkv_web.models.model import Model
from rwkv_web.safe_json import parse_json

MAGIC = b"RWKVSTAT"
FORMAT_VERSION = 1
_ARRAYS_PER_LAYER = 3
_ENVELOPE = Envelope(MAGIC, FORMAT_VERSION, "state", "This is not a state that rwkv-web exported.")


class State:
    """A model's memory of a text. It is immutable, so it can be shared and started from often.

    `arrays` has `blocks.N.att.shift` and `blocks.N.ffn.shift`, [width], and `blocks.N.att.wkv`:
    [heads, key, value] or, in RWKV-4, [3, width].

    `made_by` is the fingerprint of the weights that read the text. It is None for a state that
    any model of its shapes may start from, such as a tuned one.
    """

    def __init__(
        self, version: str, arrays: Mapping[str, Floats], made_by: str | None = None
    ) -> None:
        self.version = version
        self.arrays = MappingProxyType({name: _frozen(array) for name, array in arrays.items()})
        self.made_by = made_by

    def __reduce__(self) -> tuple[Any, ...]:
        return State, (self.version, dict(self.arrays), self.made_by)

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the values."""
        digest = sha256()
        for array in self.arrays.values():
            digest.update(array.data)
        return digest.hexdigest()

    @classmethod
    def blank(cls, model: Model) -> "State":
        """The state of a model that has read nothing."""
        return cls(model.spec.version, {memory.name: memory.blank() for memory in model.memories})

    @cached_property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())

    def check_fits(self, model: Model) -> None:
        """Refuse a state whose version or shapes are not the model's."""
        shapes = {name: array.shape for name, array in self.arrays.items()}
        wanted = {memory.name: memory.shape for memory in model.memories}
        same_version = self.version == model.spec.version
        if same_version and shapes == wanted:
            return
        if not same_version or _fits_some_model(shapes):
            raise OptionError(
                f"This state is for {_describe(self.version, shapes)}, but the model is "
                f"{_describe(model.spec.version, wanted)}. Use a state made with this model.",
                reason="wrong-model",
            )
        odd = next(name for name in [*wanted, *shapes] if shapes.get(name) != wanted.get(name))
        raise OptionError(
            f"This state is damaged: its array {odd:.60} is missing, unknown or of the wrong "
            "shape. Export it again."
        )

    def check_made_by(self, fingerprint: str, is_initial: bool = False) -> None:
        """Refuse a state that other weights made: its numbers would mean nothing to these."""
        if self.made_by in (None, fingerprint):
            return
        if is_initial:
            raise OptionError(
                "The initial state was made by the model with its present adapters. Remove it "
                "before changing them, and then read its text again.",
                reason="wrong-model",
            )
        raise OptionError(
            "This state was made by another model, or by this one with other adapters or another "
            "quantisation. Read its text again with this model.",
            reason="wrong-model",
        )

    def to_bytes(self) -> bytes:
        shapes = {name: array.shape for name, array in self.arrays.items()}
        fields: dict[str, object] = {"rwkv": self.version, "pieces": shapes}
        if self.made_by is not None:
            fields["model"] = self.made_by
        header = json.dumps(fields).encode()
        header += b" " * (-len(header) % 4)
        data = (array.data for array in self.arrays.values())
        return _ENVELOPE.pack(header, data)

    @classmethod
    def from_bytes(cls, data: bytes) -> "State":
        if not isinstance(data, bytes | bytearray | memoryview):
            raise OptionError(f"A state is the bytes from to_bytes(), not {type(data).__name__}.")
        data = bytes(data)
        header_text, offset = _ENVELOPE.open(data)
        try:
            header = parse_json(header_text)
            arrays = _split(np.frombuffer(data, "<f4", offset=offset), header["pieces"])
            return cls(str(header["rwkv"]), arrays, header.get("model"))
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError):
            raise FileError("This state is cut off or damaged. Export it again.") from None


def _split(values: Floats, shapes: Mapping[str, list[int]]) -> dict[str, Floats]:
    """Cut a file's values into arrays. They must fit exactly, and be finite."""
    arrays = {}
    start = 0
    for name, shape in shapes.items():
        end = start + math.prod(map(int, shape))
        arrays[name] = values[start:end].reshape(shape)
        start = end
    if start != len(values) or not np.isfinite(values).all():
        raise ValueError("the values do not match the header")
    return arrays


def _frozen(array: Floats) -> Floats:
    view = np.ascontiguousarray(array, np.float32).view()
    view.flags.writeable = False
    return view


def _fits_some_model(shapes: Mapping[str, tuple[int, ...]]) -> bool:
    """Whether any RWKV model has arrays of these names and shapes."""
    shift = shapes.get("blocks.0.att.shift", ())
    wkv = shapes.get("blocks.0.att.wkv", ())
    if len(wkv) == 3:
        heads, key_size, value_size = wkv
        consistent = key_size == value_size and shift == (heads * key_size,)
    else:  # RWKV-4
        consistent = len(shift) == 1 and wkv == (3, *shift)

    expected = {}
    for layer in range(len(shapes) // _ARRAYS_PER_LAYER):
        expected[f"blocks.{layer}.att.shift"] = shift
        expected[f"blocks.{layer}.att.wkv"] = wkv
        expected[f"blocks.{layer}.ffn.shift"] = shift
    return consistent and shapes == expected


def _describe(version: str, shapes: Mapping[str, tuple[int, ...]]) -> str:
    """The model that has a state of these shapes, in words."""
    layers = len(shapes) // _ARRAYS_PER_LAYER
    width = math.prod(shapes.get("blocks.0.att.shift", (0,)))
    wkv = shapes.get("blocks.0.att.wkv", ())
    heads = f" in heads of {wkv[1]}" if len(wkv) == 3 else ""
    return f"RWKV-{version:.8} with {layers} layers of width {width}{heads}"
