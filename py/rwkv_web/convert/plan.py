"""A conversion worked out from the headers: the files to write, as lazy tensors."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from rwkv_web.formats.tensor import Shape, Tensor
from rwkv_web.sources.sinks import Sink


@dataclass(frozen=True)
class TensorInfo:
    name: str
    shape: Shape
    dtype: str


@dataclass(frozen=True)
class ConvertedFile:
    name: str  # on a file system, the whole path
    bytes: int  # until it is written, less its header


@dataclass(frozen=True)
class Conversion:
    """What a caller is told."""

    to: str
    files: list[ConvertedFile]
    tensors: list[TensorInfo] = field(repr=False)
    warnings: list[str]


@dataclass(frozen=True)
class Output:
    name: str
    write: Callable[[Sink], Awaitable[object]]
    nbytes: int  # less its header
    tensors: list[TensorInfo] = field(default_factory=list)

    @staticmethod
    def of_tensors(
        name: str,
        writer: Callable[..., Awaitable[object]],
        tensors: Mapping[str, Tensor],
        **more: object,
    ) -> "Output":
        write = partial(writer, tensors=tensors, **more)
        return Output(name, write, sum(t.nbytes for t in tensors.values()), listing(tensors))

    @staticmethod
    def of_bytes(name: str, data: bytes) -> "Output":
        return Output(name, lambda sink: sink.write(data), len(data))


@dataclass
class ConversionPlan:
    to: str
    outputs: list[Output]
    warnings: list[str]
    in_folder: bool = False  # the output names a folder for these files, not the first of them

    @property
    def nbytes(self) -> int:
        return sum(output.nbytes for output in self.outputs)

    def described(self, files: list[ConvertedFile] | None = None) -> Conversion:
        files = files or [ConvertedFile(output.name, output.nbytes) for output in self.outputs]
        tensors = [info for output in self.outputs for info in output.tensors]
        return Conversion(self.to, files, tensors, self.warnings)


def listing(tensors: Mapping[str, Tensor]) -> list[TensorInfo]:
    return [TensorInfo(name, tensor.shape, tensor.dtype.name) for name, tensor in tensors.items()]
