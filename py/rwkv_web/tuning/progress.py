"""How far a run has come, as a value, and the Adam step that leads to the next one.

As bytes: the magic, u32 format version, u32 header length, a JSON header with the fields that are
not arrays, then the parameters, their two moments and the best parameters, as f32.
"""

import json
from dataclasses import dataclass, replace

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.errors import FileError, OptionError
from rwkv_web.formats.envelope import Envelope
from rwkv_web.safe_json import parse_json

MAGIC = b"RWKVTUNE"
FORMAT_VERSION = 1
_ENVELOPE = Envelope(
    MAGIC, FORMAT_VERSION, "saved run", "This is not a tuning run that rwkv-web saved."
)

BETAS, EPSILON = (0.9, 0.99), 1e-8  # RWKV-PEFT's


@dataclass(frozen=True)
class TuneProgress:
    identity: str  # of the model, the examples and the options that must not change
    parameters: Floats
    mean: Floats  # of the gradients
    mean_square: Floats
    best: Floats  # the parameters at `best_step`
    losses: tuple[float, ...] = ()
    held_out_losses: tuple[tuple[int, float], ...] = ()

    @classmethod
    def start(cls, identity: str, parameters: Floats) -> "TuneProgress":
        zeros = np.zeros_like(parameters)
        return cls(identity, parameters, zeros, zeros, parameters)

    @property
    def done(self) -> int:
        return len(self.losses)

    @property
    def best_step(self) -> int | None:
        """Of the lowest held-out loss. The untuned model is only there to compare with."""
        return min(((loss, n) for n, loss in self.held_out_losses if n), default=(0, None))[1]

    def stepped(self, loss: float, gradient: Floats, rate: float) -> "TuneProgress":
        mean = BETAS[0] * self.mean + (1 - BETAS[0]) * gradient
        mean_square = BETAS[1] * self.mean_square + (1 - BETAS[1]) * gradient**2
        warm, warm_square = (1 - beta ** (self.done + 1) for beta in BETAS)
        change = rate / warm * mean / (np.sqrt(mean_square / warm_square) + EPSILON)
        return replace(
            self,
            parameters=np.subtract(self.parameters, change, dtype=np.float32),
            mean=mean,
            mean_square=mean_square,
            losses=(*self.losses, loss),
        )

    def measured(self, loss: float) -> "TuneProgress":
        new = replace(self, held_out_losses=(*self.held_out_losses, (self.done, loss)))
        return replace(new, best=self.parameters) if new.best_step == self.done else new

    def to_bytes(self) -> bytes:
        fields = {name: getattr(self, name) for name in ("identity", "losses", "held_out_losses")}
        header = json.dumps(fields).encode()
        arrays = self.parameters, self.mean, self.mean_square, self.best
        return _ENVELOPE.pack(header, (array.data for array in arrays))

    @classmethod
    def from_bytes(cls, data: object, identity: str, size: int) -> "TuneProgress":
        if not isinstance(data, bytes | bytearray | memoryview):
            raise OptionError(
                f"`resume` takes the bytes of a saved run, not {type(data).__name__}."
            )
        data = bytes(data)
        header_text, offset = _ENVELOPE.open(data)
        try:
            header = parse_json(header_text)
            if header["identity"] == identity:
                arrays = np.frombuffer(data, "<f4", offset=offset).reshape(4, size)
                losses = tuple(map(float, header["losses"]))
                held_out = tuple((int(n), float(loss)) for n, loss in header["held_out_losses"])
                if not np.isfinite(arrays).all():
                    raise ValueError
                parameters, mean, mean_square, best = arrays.copy()
                return cls(identity, parameters, mean, mean_square, best, losses, held_out)
        except (ValueError, TypeError, LookupError, OverflowError):
            raise FileError("This saved run is cut off or damaged. Start again.") from None
        raise OptionError(
            "This run was saved with another model, other examples, or another method, rank, "
            "alpha, choice of matrices, batch or seed. Give the same, or leave `resume` out."
        )
