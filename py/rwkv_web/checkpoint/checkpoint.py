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
    """Nothing has been read but the header. The files stay open until `close`."""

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
    read_vocabulary: Callable[[], list[bytes]] | None = field(default=None, repr=False)
    # What the engine passes over and a converter keeps: RWKV-7's first `v0`, `v1` and `v2`, and
    # the number of zero rows that were cut from the head.
    unused: dict[str, Tensor] = field(default_factory=dict, repr=False)
    head_padding: int = 0
    former_rows: set[int] = field(default_factory=set)  # of its tables, before tokens were added
    # An adapter that a trainer saved inside the model, under its stored names, and its alpha.
    unmerged: dict[str, Tensor] = field(default_factory=dict, repr=False)
    lora_alpha: float | None = None
    elsewhere: list[str] = field(default_factory=list)  # tensors outside the pickle's state dict
    passed_over: list[str] = field(default_factory=list)  # other files of weights that came with it

    @cached_property
    def vocabulary(self) -> list[bytes] | None:
        """Each token's bytes, if the file carries them. Control and padding ids are empty."""
        return self.read_vocabulary() if self.read_vocabulary else None

    @property
    def warnings(self) -> list[str]:
        found = []
        unknown = [name for name in self.extras if not name.startswith(STATE_PREFIX)]
        if unknown := unknown + self.elsewhere:
            found.append(
                f"{self.name} holds tensors that are no part of RWKV-{self.spec.version}, and runs "
                f"without them: {some_of(unknown)}. If it was trained to use them, its results "
                "differ."
            )
        return found + self.warnings_of_files

    @property
    def warnings_of_files(self) -> list[str]:
        names = some_of(self.passed_over)
        return (
            [f"These files came with {self.name}, and are not applied: {names}."] if names else []
        )

    def close(self) -> None:
        for source in self.sources:
            source.close()


def checkpoint_of(tensors: Mapping[str, NDArray[Any] | Tensor], name: str = "model") -> Checkpoint:
    """A checkpoint of tensors under BlinkDL's names. Unit axes may be there or not."""
    lazy = {key: t if isinstance(t, Tensor) else Tensor.of(t) for key, t in tensors.items()}
    spec, model, extras = conform(final_bonus(lazy), name)
    size = sum(tensor.nbytes for tensor in lazy.values())
    return Checkpoint(name, "memory", "blinkdl", spec, model, extras, file_bytes=size)
