"""The loaded model: all that a request needs, as one value that never changes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from rwkv_web.checkpoint import Checkpoint, Spec
from rwkv_web.checkpoint.defaults import read_defaults, with_chat_format_of
from rwkv_web.checkpoint.fingerprint import Fingerprinter
from rwkv_web.errors import OptionError
from rwkv_web.loaded.initial_state import InitialState
from rwkv_web.loaded.lora import Lora, LoraContents
from rwkv_web.loaded.variant import Variant
from rwkv_web.models.parameters import Matrix
from rwkv_web.runtime import Runner, State
from rwkv_web.text.tokenizers import Tokenizer


@dataclass(frozen=True)
class BaseModel:
    """What one load fixes, whatever adapters, state and hooks are applied later."""

    fingerprinter: Fingerprinter
    defaults: Mapping[str, Any]  # the request options that the model's file suggests
    tokenizer: Tokenizer | None  # None if the model suggests none; only text calls need one
    tokenizer_problem: OptionError | None  # why there is none
    tokenizer_option: object  # as the caller gave it
    cache_downloads: bool
    warnings: tuple[str, ...]
    load_seconds: float
    loras: dict[Lora, LoraContents] = field(default_factory=dict)  # for requests to choose from

    @property
    def checkpoint(self) -> Checkpoint:
        return self.fingerprinter.checkpoint


@dataclass(frozen=True)
class Fingerprints:
    """Hashes that tell which stored states belong to a model. Each covers more than the last."""

    weights: str  # with the adapters and the quantisation
    with_hooks: str
    with_initial_state: str


@dataclass(frozen=True)
class LoadedModel:
    """A base model with its adapters, initial state and hooks, ready on a back end.

    A change makes a new value, and ends the calls that still use the old one.
    """

    base: BaseModel
    variant: Variant
    runner: Runner
    fingerprints: Fingerprints
    initial: InitialState

    @property
    def name(self) -> str:
        return self.base.checkpoint.name

    @property
    def spec(self) -> Spec:
        return self.runner.spec

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """The request options that the model's file suggests, in the chat format of its tunes."""
        chat_format = read_defaults(with_chat_format_of(self.variant.tunes_metadata, {}))
        return {**self.base.defaults, **chat_format}

    @cached_property
    def matrices(self) -> frozenset[Matrix]:
        return frozenset(self.runner.model.operands(Matrix))

    @property
    def warnings(self) -> list[str]:
        return [*self.base.warnings, *self.variant.warnings, *self.runner.backend.warnings]

    def require_tokenizer(self) -> Tokenizer:
        """The tokenizer, or the error that says why there is none."""
        self.runner.check_alive()
        if self.base.tokenizer is not None:
            return self.base.tokenizer
        problem = self.base.tokenizer_problem
        assert problem is not None
        raise OptionError(problem.message, reason=problem.reason, **problem.details)

    def checked_state(self, option: object) -> State | None:
        """A caller's `state` option, once it is known to be for this model."""
        state = self.runner.checked(option)
        if state:
            state.check_made_by(self.fingerprints.weights)
        elif self.variant.request_lora:  # the initial state may come from a run without it
            self.initial.state.check_made_by(self.fingerprints.weights)
        return state

    def fingerprint_from(self, start: State) -> str:
        """Identifies this model when it starts from `start`, its own state or a request's."""
        return f"{start.digest}:{self.fingerprints.with_hooks}"
