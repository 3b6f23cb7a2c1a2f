"""A conversion's plan: the files to write, worked out from the input's headers alone."""

import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from rwkv_web.formats.tensor import Shape, Tensor
from rwkv_web.sources.sinks import Sink


@dataclass(frozen=True)
class TensorInfo:
    """A tensor as it is stored in the output."""

    name: str
    shape: Shape
    dtype: str


@dataclass(frozen=True)
class ConvertedFile:
    """A file of the output."""

    name: str  # on a file system, the whole path
    bytes: int  # until it is written, less its header


@dataclass(frozen=True)
class Conversion:
    """The report that a caller gets of a planned or finished conversion."""

    to: str
    files: list[ConvertedFile]
    tensors: list[TensorInfo] = field(repr=False)
    warnings: list[str]


@dataclass(frozen=True)
class Output:
    """A file to write. No weight is read until `write` is called."""

    name: str
    write: Callable[[Sink], Awaitable[object]]
    nbytes: int  # less its header
    tensors: list[TensorInfo] = field(default_factory=list)

    @staticmethod
    def of_tensors(
        name: str,
        writer: Callable[..., Awaitable[object]],
        tensors: Mapping[str, Tensor],
        **writer_options: object,
    ) -> "Output":
        """A file that one of `formats.writers` makes of these tensors."""
        write = partial(writer, tensors=tensors, **writer_options)
        nbytes = sum(tensor.nbytes for tensor in tensors.values())
        return Output(name, write, nbytes, describe_tensors(tensors))

    @staticmethod
    def of_bytes(name: str, data: bytes) -> "Output":
        """A small file, whose bytes are known already."""
        return Output(name, lambda sink: sink.write(data), len(data))

    @staticmethod
    def of_json(name: str, value: Mapping[str, object]) -> "Output":
        return Output.of_bytes(name, json.dumps(value, indent=2).encode() + b"\n")


@dataclass(frozen=True)
class ConversionPlan:
    """All the files of one conversion, with what the user should know of them."""

    to: str
    outputs: list[Output]
    warnings: list[str]
    in_folder: bool = False  # the output's path names a folder for these files, not the first one

    @property
    def nbytes(self) -> int:
        return sum(output.nbytes for output in self.outputs)

    def report(self, written: list[ConvertedFile] | None = None) -> Conversion:
        """The report on the plan or, given the files that were `written`, on its result."""
        files = written or [ConvertedFile(output.name, output.nbytes) for output in self.outputs]
        tensors = [info for output in self.outputs for info in output.tensors]
        return Conversion(self.to, files, tensors, self.warnings)


def describe_tensors(tensors: Mapping[str, Tensor]) -> list[TensorInfo]:
    return [TensorInfo(name, tensor.shape, tensor.dtype.name) for name, tensor in tensors.items()]
