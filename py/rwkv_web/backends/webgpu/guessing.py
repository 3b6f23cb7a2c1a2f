"""The host's side of wgsl/guess.wgsl."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.backends.base import Guess
from rwkv_web.backends.webgpu.device import Span
from rwkv_web.backends.webgpu.dispatch import OUTPUTS, Resources
from rwkv_web.backends.webgpu.kernels import dispatch
from rwkv_web.backends.webgpu.shaders import packed, struct_type
from rwkv_web.models.graph import Value
from rwkv_web.text import sampling
from rwkv_web.text.sampling import DEEPEST, Outline, Sampler

MAX_REPEATS = 32  # steps in one submit
RULE, GUESS = (struct_type(name, "guess", alignment=4) for name in ("Rule", "Guess"))


class Guesser:
    def __init__(self, resources: Resources, logits: Value, slots: int, outputs: int) -> None:
        arena = resources.arena
        self._device, self._width = arena.device, logits.width
        self._buffers = {
            "rules": arena.buffer(slots * RULE.itemsize),
            "marks": arena.buffer(slots * 8 * self._width),
            "guessed": resources.guessed,
            "luck": arena.buffer(outputs * 4 * (1 + MAX_REPEATS)),
            "guesses": arena.buffer(outputs * GUESS.itemsize),
        }
        shared = {
            name: getattr(sampling, name) for name in ("DEEPEST", "SORT_LIMIT", "UNIT", "HASH")
        }
        self.dispatch = dispatch(
            "guess", resources, 1, OUTPUTS, {"logits": logits}, {}, self._buffers, **shared,
            WIDTH=self._width, THREADS=resources.shapes.norm_side**2, MAX_REPEATS=MAX_REPEATS,
        )  # fmt: skip

    def follow(self, slot: int, sampler: Sampler, token: int) -> None:
        """Guess for this sampler from now on. `token` stands as the slot's last guess."""
        rule = {name: min(getattr(sampler.settings, name), DEEPEST) for name in RULE.names or ()}
        marks = np.empty((self._width, 2), np.float32)
        marks[:, 0], marks[:, 1] = 0, -1
        marks[sampler.biased, 0] = np.maximum(sampler.bias, -1e30)  # WGSL has no infinity
        marks[sampler.seen, 1] = sampler.counts
        self._write("rules", slot, np.frombuffer(packed(RULE, **rule), np.uint8))
        self._write("marks", slot, marks)
        self._write("guessed", slot, np.array([token], np.uint32))

    def deal(self, luck: Mapping[int, NDArray[np.uint32]]) -> None:
        """By output: a random number for each of the steps in the next submit."""
        table = np.zeros((max(luck) + 1, 1 + MAX_REPEATS), np.uint32)
        for output, numbers in luck.items():
            table[output, 1 : 1 + len(numbers)] = numbers
        self._write("luck", 0, table)

    def span(self, outputs: int) -> Span:
        return Span(self._buffers["guesses"], 0, outputs * GUESS.itemsize)

    def _write(self, name: str, index: int, data: NDArray[np.generic]) -> None:
        self._device.write(self._buffers[name], index * data.nbytes, data)


def guesses_in(data: Bytes, logits: Floats) -> list[Guess]:
    """One step's, by output."""
    found = zip(logits, data.view(GUESS).tolist(), strict=True)
    return [Guess(row, token, Outline(depth, mass)) for row, (token, depth, mass) in found]
