"""A model's tensors under their canonical names, wherever they came from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from rwkv_web.checkpoint.dialects.blinkdl import final_bonus
from rwkv_web.checkpoint.saved import STATE_PREFIX
from rwkv_web.checkpoint.spec import Spec, conform
from rwkv_web.formats.tensor import Tensor
from rwkv_web.notices import some_of
from rwkv_web.sources import Source


@dataclass(eq=False)
class Checkpoint:
    """An opened model: its sizes, its lazy tensors, and whatever else its files hold.

    Nothing has been read but the header. The files stay open until `close`.
    """

    name: str
    container: str
    dialect: str
    spec: Spec
    tensors: dict[str, Tensor] = field(repr=False)
    extras: dict[str, Tensor] = field(default_factory=dict, repr=False)  # not part of the model
    metadata: dict[str, str] = field(default_factory=dict, repr=False)
    vocabulary_file: Source | None = None
    file_bytes: int = 0
    sources: list[Source] = field(default_factory=list, repr=False)
    weight_files: list[Source] = field(default_factory=list, repr=False)  # among the sources
    read_vocabulary: Callable[[], list[bytes]] | None = field(default=None, repr=False)
    # What the engine passes over and a converter keeps: RWKV-7's first `v0`, `v1` and `v2`, and
    # the number of zero rows that were cut from the head.
    unused: dict[str, Tensor] = field(default_factory=dict, repr=False)
    head_padding: int = 0
    # The numbers of rows that its embedding and head had before adapters added tokens.
    former_rows: set[int] = field(default_factory=set)
    # An adapter that a trainer saved inside the model, under its stored names, and its alpha.
    unmerged: dict[str, Tensor] = field(default_factory=dict, repr=False)
    lora_alpha: float | None = None
    layout: str | None = None  # the option that it was opened with, which its adapters share
    elsewhere: list[str] = field(default_factory=list)  # tensors outside the pickle's state dict
    unused_files: list[str] = field(default_factory=list)  # other weights that came with it

    @cached_property
    def vocabulary(self) -> list[bytes] | None:
        """Each token's bytes, if the file carries them. Control and padding ids are empty."""
        return self.read_vocabulary() if self.read_vocabulary else None

    @property
    def warnings(self) -> list[str]:
        """What a user should know of the tensors and the files that are left out."""
        found = []
        unknown = [name for name in self.extras if not name.startswith(STATE_PREFIX)]
        unknown += self.elsewhere
        if unknown:
            found.append(
                f"{self.name} holds tensors that are no part of RWKV-{self.spec.version}, and runs "
                f"without them: {some_of(unknown)}. If it was trained to use them, its results "
                "differ."
            )
        return found + self.warnings_of_files

    @property
    def warnings_of_files(self) -> list[str]:
        """The warnings about files alone, for a converter, which keeps unknown tensors."""
        return unused_files_warnings(self.name, self.unused_files)

    def close(self) -> None:
        for source in self.sources:
            source.close()


def unused_files_warnings(file: str, unused_files: list[str]) -> list[str]:
    """One warning that names the other files of weights that came with `file`, or none."""
    if not unused_files:
        return []
    return [f"These files came with {file}, and are not applied: {some_of(unused_files)}."]


def checkpoint_of(tensors: Mapping[str, NDArray[Any] | Tensor], name: str = "model") -> Checkpoint:
    """A checkpoint of tensors under BlinkDL's names. Unit axes may be there or not."""
    lazy = {key: t if isinstance(t, Tensor) else Tensor.of(t) for key, t in tensors.items()}
    spec, model, extras = conform(final_bonus(lazy), name)
    size = sum(tensor.nbytes for tensor in lazy.values())
    return Checkpoint(name, "memory", "blinkdl", spec, model, extras, file_bytes=size)
