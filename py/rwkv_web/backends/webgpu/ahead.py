"""Lets the GPU run ahead of Python, reading its own guess of each next token.

Steps go in bursts, one submit each, and the next burst is always on its way while Python confirms
the last. A slot's state is copied aside before each burst. To take back a wrong guess, or those
past the end of a reply, the copy is restored and the confirmed tokens are read again, one at a
time as before, so that the state is the same to the bit.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate
from time import perf_counter

import numpy as np

from rwkv_web.backends.base import Guess, Guide, Results, Run, Step
from rwkv_web.backends.webgpu.device import Arena, Recording, Span
from rwkv_web.backends.webgpu.dispatch import GUESSED
from rwkv_web.backends.webgpu.guessing import MAX_REPEATS
from rwkv_web.backends.webgpu.program import GUESSING, Program
from rwkv_web.text.sampling import Sampler

FRAMES = 0.03  # seconds of work in flight, beyond what hides the wait for a read-back
COPIES_BYTES = 512 << 20  # a batch whose copies of states would take more goes a token at a time
BURST_BYTES = 16 << 20  # of logits


@dataclass(eq=False)
class Burst:
    recording: Recording
    repeats: int
    slots: list[int]
    started: float = field(default_factory=perf_counter)
    guesses: list[list[Guess]] | None = None  # by step and then as `slots`, once they have come


@dataclass
class Track:
    """A slot whose sampler the GPU follows."""

    sampler: Sampler | None
    position: int = 0  # of the copy from before the last burst that was handed over
    tokens: list[int] = field(default_factory=list)  # read since then, and the guess after them
    copy: int = 0  # which of the slot's two that is
    coming: deque[Burst] = field(default_factory=deque)

    def leads_to(self, run: Run, token: int, sampler: Sampler | None) -> bool:
        end = self.position + len(self.tokens) - 1
        same = sampler is not None and sampler is self.sampler
        return same and (run.tokens, run.position, [token]) == (1, end, self.tokens[-1:])


class Ahead:
    def __init__(self, program: Program, enabled: bool) -> None:
        self._program, self._device, self._enabled = program, program.device, enabled
        self._arena = Arena(self._device)
        self._tracks: dict[int, Track] = {}
        self._copies: dict[tuple[int, int], list[Span]] = {}
        self._copiers: dict[tuple[int, int], Callable[[], object]] = {}
        self._spare: deque[tuple[int, Recording]] = deque()  # with their numbers of slots
        self._latency, self._step_seconds, self._busy_until = 0.0, 1.0, 0.0

    async def step(self, step: Step) -> Results:
        last = {step.outputs[n]: guide for n, guide in step.guides.items()}
        guides = {run: last.get(run.first + run.tokens - 1) for run in step.runs}
        guided = {run: guide for run, guide in guides.items() if guide and not guide.sampler.mask}
        bursts = len(guided) == len(step.tokens) and not step.given and self._most(len(guided)) > 0
        following = {track.sampler for track in self._tracks.values()}
        begins = any(guide.sampler not in following for guide in guided.values())
        for run in step.runs:
            track, token = self._tracks.get(run.slot), int(step.tokens[run.first])
            sampler = guided[run].sampler if run in guided else None
            if not (track and track.leads_to(run, token, sampler) and (bursts or not track.coming)):
                self.take_back(run.slot, run.position)
                if sampler:
                    self._program.guesser.follow(run.slot, sampler, token)
                    self._tracks[run.slot] = Track(sampler)
        outputs = {run: step.outputs.index(run.first + run.tokens - 1) for run in guided}
        if bursts:
            work = self._bursts({outputs[run]: (run.slot, guided[run]) for run in guided})
        else:
            work = self._one_step(step, {outputs[run]: guided[run] for run in guided})
        if begins and self._enabled and perf_counter() > self._busy_until:
            _, results = await asyncio.gather(self._time_read_back(), work)
        else:
            results = await work
        for run, output in outputs.items():
            track = self._tracks[run.slot]
            track.position = run.position + run.tokens - 1
            track.tokens = [int(step.tokens[step.outputs[output]])]
            track.tokens += [guess.token or 0 for guess in results.guesses[output]]
        return results

    def take_back(self, slot: int, position: int | None = None) -> None:
        """Leave the slot's state at `position` or, without one, anywhere."""
        if (track := self._tracks.pop(slot, None)) and position is not None:
            if (kept := position - track.position) < len(track.tokens) - 1:
                self._restore(slot, track.copy)
                self._program.read_again(slot, track.tokens[:kept])
            elif track.coming:
                self._restore(slot, 1 - track.copy)
        while track and track.coming:
            self._drop(track.coming.pop())

    def halt(self) -> None:
        """Take back what is still to come, before the states move to another program."""
        for slot, track in self._tracks.items():
            if track.coming:
                self._restore(slot, 1 - track.copy)
            while track.coming:
                self._drop(track.coming.pop())
            track.sampler = None

    def move_to(self, program: Program) -> None:
        self._program, self._copiers = program, {}
        while self._spare:
            self._spare.pop()[1].destroy()

    def free(self) -> None:
        for slot in [*self._tracks]:
            self.take_back(slot)
        self.move_to(self._program)
        self._arena.free()

    def _most(self, slots: int) -> int:
        """Steps in a burst of so many sequences. None can be had if a step has to pause."""
        model = self._program.loaded.model
        if not self._enabled or 8 * slots * sum(m.size for m in model.memories) > COPIES_BYTES:
            return 0
        fitting = max(1, BURST_BYTES // (4 * slots * model.spec.outputs))
        return min(MAX_REPEATS, fitting, self._program.steps_in_a_submit(slots))

    async def _one_step(self, step: Step, guides: dict[int, Guide]) -> Results:
        if not guides:
            return await self._program.run(step)
        self._program.guesser.deal({n: guide.sampler.foresee(1) for n, guide in guides.items()})
        return await self._program.run(step, GUESSING)

    async def _time_read_back(self) -> None:
        """Of nothing, just before a reply's first step, while the GPU is idle."""
        started = perf_counter()
        await self._device.run()
        self._latency = min(perf_counter() - started, 0.1)

    async def _bursts(self, by_output: dict[int, tuple[int, Guide]]) -> Results:
        guides = dict(by_output.values())
        self._start({slot: each for slot, each in guides.items() if not self._tracks[slot].coming})
        self._start(guides)
        found = {}
        for output, (slot, _) in by_output.items():
            track = self._tracks[slot]
            guesses, burst = await self._finish(track.coming[0]), track.coming.popleft()
            found[output] = [step[burst.slots.index(slot)] for step in guesses]
            track.copy = 1 - track.copy
        return Results(guesses=found)

    def _start(self, guides: dict[int, Guide]) -> None:
        ahead = {slot: sum(each.repeats for each in self._tracks[slot].coming) for slot in guides}
        left = {slot: max(guide.wanted, 1) - ahead[slot] for slot, guide in guides.items()}
        if not (slots := [slot for slot in guides if left[slot] > 0]):
            return
        # Two bursts in flight then take three read-backs' time, so one alone hides the wait.
        in_flight = 2 * self._latency + FRAMES
        repeats = max(1, round(in_flight / self._step_seconds))
        repeats = min(repeats, max(left.values()), max(1, self._most(len(slots))))
        luck = [guides[n].sampler.foresee(ahead[n] + repeats)[ahead[n] :] for n in slots]
        runs = [Run(slot, first, 1) for first, slot in enumerate(slots)]
        self._program.describe(Step(np.full(len(runs), GUESSED, "u4"), runs, [*range(len(runs))]))
        self._program.guesser.deal(dict(enumerate(luck)))
        burst = Burst(self._recording(len(slots), repeats), repeats, slots)
        for slot in slots:
            track = self._tracks[slot]
            self._copy_aside(slot, (track.copy + 1 + len(track.coming)) % 2)
            track.coming.append(burst)
        burst.recording.start(repeats)
        self._busy_until = burst.started + self._latency + 2 * repeats * self._step_seconds

    async def _finish(self, burst: Burst) -> list[list[Guess]]:
        if burst.guesses is None:
            steps = np.split(await burst.recording.finish(), burst.repeats)
            burst.guesses = [self._program.guesses_in(each, len(burst.slots)) for each in steps]
            busy = perf_counter() - burst.started - self._latency
            self._step_seconds = max(busy / burst.repeats, 1e-4)
            if all([*track.coming] in ([], [burst]) for track in self._tracks.values()):
                self._busy_until = 0.0
            self._spare.append((len(burst.slots), burst.recording))
            if len(self._spare) > 2:
                self._spare.popleft()[1].destroy()
        return burst.guesses

    def _drop(self, burst: Burst) -> None:
        wanted = any(burst in track.coming for track in self._tracks.values())
        if burst.guesses is None and not wanted:
            burst.recording.destroy()

    def _recording(self, slots: int, repeats: int) -> Recording:
        for spare in self._spare:
            if spare[0] == slots and spare[1].most_repeats >= repeats:
                self._spare.remove(spare)
                return spare[1]
        return self._program.record_burst(slots, min(2 * repeats, max(repeats, self._most(slots))))

    def _spans(self, slot: int, copy: int) -> list[tuple[Span, Span]]:
        """Each of a slot's memories, and its place in a copy."""
        own = [self._program.state(memory, slot) for memory in self._program.loaded.model.memories]
        if (slot, copy) not in self._copies:
            *starts, size = accumulate((span.size for span in own), initial=0)
            buffer = self._arena.buffer(size, usage=0)
            spans = [Span(buffer, at, span.size) for at, span in zip(starts, own, strict=True)]
            self._copies[slot, copy] = spans
        return [*zip(own, self._copies[slot, copy], strict=True)]

    def _copy_aside(self, slot: int, copy: int) -> None:
        if (slot, copy) not in self._copiers:
            self._copiers[slot, copy] = self._device.copier(self._spans(slot, copy))
        self._copiers[slot, copy]()

    def _restore(self, slot: int, copy: int) -> None:
        self._device.copy([(kept, own) for own, kept in self._spans(slot, copy)])
        self._device.counts["taken_back"] += 1
