"""Speculative decoding: each step reads the token that the GPU drafted in the step before.

Steps go in bursts of one submit each, and the next burst is always in flight while Python verifies
the last. A slot's state is saved before each burst. To undo a wrong draft, or those past the end of
a reply, the snapshot is restored and the verified tokens are read again. They are read one at a
time, as they were at first, so that the state is the same to the bit.

Under a grammar, a whole burst is drafted with the mask in force at its start. So bursts begin only
once the mask holds steady, as it does inside a string, and they grow for as long as it stays so.
"""

import asyncio
from collections import deque
from dataclasses import dataclass, field
from time import perf_counter

import numpy as np

from rwkv_web.backends.base import Draft, DraftRequest, Results, Run, Step
from rwkv_web.backends.webgpu.compiler.dispatch import DRAFTED, READ_COST, Counts
from rwkv_web.backends.webgpu.device.base import Recording
from rwkv_web.backends.webgpu.executor import GpuExecutor, ReadBack, split_read_back
from rwkv_web.backends.webgpu.speculation.drafter import MAX_BURST_STEPS, Drafter, read_drafts
from rwkv_web.backends.webgpu.speculation.mask_history import MaskHistory
from rwkv_web.backends.webgpu.speculation.snapshots import Snapshots
from rwkv_web.text.sampling import Sampler

MARGIN_SECONDS = 0.03  # of work in flight, beyond what hides the wait for a read-back
MAX_LATENCY_SECONDS = 0.1  # a longer wait was a hiccup, and not the read-back's own
MIN_STEP_SECONDS = 1e-4
MIN_STEP_SHARE = 0.125  # of the time from a single step's submit to its read-back
HOST_SECONDS = 0.001  # about what Python takes for a token, while the GPU waits
SNAPSHOT_BYTES = 512 << 20  # a batch whose snapshots would take more goes a token at a time
BURST_BYTES = 16 << 20  # of logits
MAX_SPARE_RECORDINGS = 2
LOGITS = frozenset({"logits"})


@dataclass(eq=False)
class Burst:
    """Several decode steps of some slots, in one submit."""

    recording: Recording
    steps: int
    slots: list[int]
    started: float = field(default_factory=perf_counter)
    drafts: list[list[Draft]] | None = None  # by step and then as `slots`, once they have arrived


@dataclass
class Speculation:
    """What the GPU has read, or is reading, for one slot beyond what is verified."""

    sampler: Sampler | None  # the one that the drafter follows
    snapshot: int = 0  # the number of the one from before the last burst that was returned
    position: int = 0  # in the sequence, of that snapshot
    tokens: list[int] = field(default_factory=list)  # read since then, and the draft after them
    in_flight: deque[Burst] = field(default_factory=deque)
    masks: MaskHistory | None = None  # if the sampler has a constraint

    def predicted(self, run: Run, token: int, sampler: Sampler | None) -> bool:
        """Whether the run is just the last draft, at its position and for the same sampler."""
        if sampler is None or sampler is not self.sampler or run.tokens != 1:
            return False
        return self.tokens[-1:] == [token] and run.position == self.position + len(self.tokens) - 1


class SpeculativeDecoder:
    """Runs every step of inference, and speculates in those that ask for drafts.

    If it is not `enabled`, the draft kernel still runs, but no step reads a draft.
    """

    def __init__(self, executor: GpuExecutor, drafter: Drafter, enabled: bool) -> None:
        self.executor = executor
        self.drafter = drafter
        self._device = executor.device
        self._enabled = enabled
        self._snapshots = Snapshots(executor)
        self._speculations: dict[int, Speculation] = {}  # by slot
        self._spare: deque[tuple[int, Recording]] = deque()  # each with its number of slots
        self._latency = 0.0  # of a read-back, in seconds
        self._step_seconds = 1.0
        self._busy_until = 0.0  # an estimate, on the clock of `perf_counter`

    async def step(self, step: Step) -> Results:
        requests = _requests_by_run(step)
        outputs = {run: step.outputs.index(run.last) for run in requests}
        only_decoding = len(requests) == len(step.tokens) and not step.given
        followed = {each.sampler for each in self._speculations.values()}
        starts_a_reply = any(request.sampler not in followed for request in requests.values())
        for run in step.runs:
            sampler = requests[run].sampler if run in requests else None
            self._synchronise(run, int(step.tokens[run.first]), sampler)

        burst_steps = self._burst_steps(list(requests)) if only_decoding else 0
        if burst_steps:
            work = self._next_bursts(requests, outputs, burst_steps)
        else:
            for run, request in requests.items():
                if self._speculations[run.slot].in_flight:
                    self._restart(run, int(step.tokens[run.first]), request.sampler)
            work = self._single_step(step, {outputs[run]: requests[run] for run in requests})
        if starts_a_reply and self._enabled and perf_counter() > self._busy_until:
            _, results = await asyncio.gather(self.measure_latency(), work)
        else:
            results = await work

        for run, output in outputs.items():
            speculation = self._speculations[run.slot]
            speculation.position = run.position + run.tokens - 1
            drafted = [draft.token or 0 for draft in results.drafts[output]]
            speculation.tokens = [int(step.tokens[run.last]), *drafted]
        return results

    def _synchronise(self, run: Run, token: int, sampler: Sampler | None) -> None:
        """Let a slot's speculation go on if it predicted this run, or else start it afresh."""
        speculation = self._speculations.get(run.slot)
        if sampler is None:
            self.roll_back(run.slot, run.position)
        elif speculation and speculation.predicted(run, token, sampler):
            self._update_mask(run, sampler)
        else:
            self._restart(run, token, sampler)

    def _restart(self, run: Run, token: int, sampler: Sampler) -> None:
        self.roll_back(run.slot, run.position)
        self.drafter.follow(run.slot, sampler, token)
        self._speculations[run.slot] = Speculation(sampler)
        self._update_mask(run, sampler)

    def _update_mask(self, run: Run, sampler: Sampler) -> None:
        """Give the drafter the mask in force, if there is one and it has changed."""
        if sampler.constraint is None:
            return
        speculation = self._speculations[run.slot]
        speculation.masks = speculation.masks or MaskHistory()
        allowed = sampler.constraint.allowed_tokens()
        if speculation.masks.add(allowed, run.position + run.tokens - 1):
            self.drafter.set_mask(run.slot, allowed)

    def roll_back(self, slot: int, position: int | None = None) -> None:
        """End a slot's speculation, and leave its state at `position` or, with none, anywhere."""
        speculation = self._speculations.pop(slot, None)
        if speculation is None:
            return
        if position is not None:
            verified = position - speculation.position
            if verified < len(speculation.tokens) - 1:
                self._snapshots.restore(slot, speculation.snapshot)
                for token in speculation.tokens[:verified]:
                    again = Step(np.array([token], np.uint32), [Run(slot, 0, 1)])
                    self.executor.submit_without_waiting(again)
            elif speculation.in_flight:
                self._snapshots.restore(slot, 1 - speculation.snapshot)
        self._abandon_bursts(speculation)

    def cancel_bursts(self) -> None:
        """Undo the bursts in flight, before the states are copied to another executor."""
        for slot, speculation in self._speculations.items():
            if speculation.in_flight:
                self._snapshots.restore(slot, 1 - speculation.snapshot)
            self._abandon_bursts(speculation)
            speculation.sampler = None

    def move_to(self, executor: GpuExecutor, drafter: Drafter) -> None:
        """Go on with the executor that the states were copied to, and free the old one."""
        self._destroy_spare_recordings(keep=0)
        self._snapshots.move_to(executor)
        self.executor.free()
        self.executor = executor
        self.drafter = drafter

    def free(self) -> None:
        """Free the snapshots, and the executor too."""
        for slot in list(self._speculations):
            self.roll_back(slot)
        self._destroy_spare_recordings(keep=0)
        self._snapshots.free()
        self.executor.free()

    def _burst_steps(self, runs: list[Run]) -> int:
        """How many steps the next burst of these runs should have. Zero if there should be none."""
        # A burst lasts two read-backs and a margin, so the one in flight hides the other's wait.
        steps = max(1, round((2 * self._latency + MARGIN_SECONDS) / self._step_seconds))
        for run in runs:
            speculation = self._speculations[run.slot]
            if speculation.masks:
                steps = min(steps, self._steps_to_risk(speculation.masks, speculation.in_flight))
        return min(steps, self._max_burst_steps(len(runs)))

    def _steps_to_risk(self, masks: MaskHistory, in_flight: deque[Burst]) -> int:
        """The longest burst under a grammar, where a change of the mask wastes two bursts.

        Those two may take as long as the GPU would have waited, a token at a time, since the mask
        last changed. So a short string loses no more than it could have gained.
        """
        waits = masks.steady_tokens * (self._latency + HOST_SECONDS)
        steps = int(waits / (2 * self._step_seconds))
        if in_flight and masks.steady_tokens:  # to stop now would waste that burst for certain
            return max(steps, 1)
        return steps

    def _max_burst_steps(self, slots: int) -> int:
        """How many steps of so many sequences fit in one submit. Zero if there can be no bursts."""
        model = self.executor.model
        snapshot_bytes = 2 * slots * 4 * sum(memory.size for memory in model.memories)
        if not self._enabled or self.executor.pauses_for_hooks or snapshot_bytes > SNAPSHOT_BYTES:
            return 0
        weights = model.multiplications + model.logits.stage.multiplications
        by_time = self._device.pace.budget // (weights * (slots + READ_COST))
        by_memory = max(1, BURST_BYTES // (4 * slots * model.spec.outputs))
        return min(MAX_BURST_STEPS, by_time, by_memory)

    async def _single_step(self, step: Step, by_output: dict[int, DraftRequest]) -> Results:
        if not by_output:
            return await self.executor.run(step)
        numbers = {
            output: request.sampler.peek_random_numbers(1) for output, request in by_output.items()
        }
        self.drafter.set_random_numbers(numbers)
        started = perf_counter()
        read_back = await self.executor.replay(step, self.drafter.kernel)
        if len(by_output) == len(step.tokens):  # as a burst's steps are, it is only decoding
            self._note_single_step(perf_counter() - started)
        results = self.executor.results(step, read_back)
        drafts = {output: [draft] for output, draft in enumerate(self._drafts_in(read_back))}
        return Results(results.hidden, results.logits, drafts)

    def _note_single_step(self, seconds: float) -> None:
        """Learn a step's time from one that took so long, its read-back included.

        The latency was timed only once. If that was too long, a step would seem to take no time,
        and bursts would be far too long. So a step counts for at least a share of the whole.
        """
        self._latency = min(self._latency, seconds)
        least = max(MIN_STEP_SHARE * seconds, MIN_STEP_SECONDS)
        self._step_seconds = max(seconds - self._latency, least)

    async def measure_latency(self) -> None:
        """Time an empty read-back, just before a reply's first step while the GPU is idle."""
        started = perf_counter()
        await self._device.run()
        self._latency = min(perf_counter() - started, MAX_LATENCY_SECONDS)

    async def _next_bursts(
        self, requests: dict[Run, DraftRequest], outputs: dict[Run, int], steps: int
    ) -> Results:
        """See that each slot has two bursts in flight, and return the drafts of the first."""
        by_slot = {run.slot: request for run, request in requests.items()}
        idle = [slot for slot in by_slot if not self._speculations[slot].in_flight]
        self._start_burst({slot: by_slot[slot] for slot in idle}, steps)
        self._start_burst(by_slot, steps)
        drafts = {}
        for run, output in outputs.items():
            speculation = self._speculations[run.slot]
            by_step = await self._finish_burst(speculation.in_flight[0])
            index = speculation.in_flight.popleft().slots.index(run.slot)
            drafts[output] = [each[index] for each in by_step]
            speculation.snapshot = 1 - speculation.snapshot
        return Results(drafts=drafts)

    def _start_burst(self, requests: dict[int, DraftRequest], most_steps: int) -> None:
        """Submit a burst for those of these slots that want more tokens than are in flight."""
        queued = {
            s: sum(burst.steps for burst in self._speculations[s].in_flight) for s in requests
        }
        left = {slot: max(request.wanted, 1) - queued[slot] for slot, request in requests.items()}
        slots = [slot for slot in requests if left[slot] > 0]
        if not slots:
            return
        steps = min(most_steps, max(left.values()))

        runs = [Run(slot, index, 1) for index, slot in enumerate(slots)]
        tokens = np.full(len(slots), DRAFTED, np.uint32)
        self.executor.describe(Step(tokens, runs, outputs=list(range(len(slots)))))
        numbers = {
            output: requests[slot].sampler.peek_random_numbers(queued[slot] + steps)[queued[slot] :]
            for output, slot in enumerate(slots)
        }
        self.drafter.set_random_numbers(numbers)

        burst = Burst(self._recording(len(slots), steps), steps, slots)
        for slot in slots:
            speculation = self._speculations[slot]
            self._snapshots.save(slot, (speculation.snapshot + 1 + len(speculation.in_flight)) % 2)
            speculation.in_flight.append(burst)
        burst.recording.start(steps)
        self._busy_until = burst.started + self._latency + 2 * steps * self._step_seconds

    async def _finish_burst(self, burst: Burst) -> list[list[Draft]]:
        if burst.drafts is not None:  # another slot of the burst has waited for it
            return burst.drafts
        spans = self.executor.result_spans(len(burst.slots), LOGITS, self.drafter.kernel)
        by_step = np.split(await burst.recording.finish(), burst.steps)
        burst.drafts = [self._drafts_in(split_read_back(data, spans)) for data in by_step]

        busy_seconds = perf_counter() - burst.started - self._latency
        self._step_seconds = max(busy_seconds / burst.steps, MIN_STEP_SECONDS)
        if all(each is burst for each in self._bursts_in_flight()):
            self._busy_until = 0.0
        self._spare.append((len(burst.slots), burst.recording))
        self._destroy_spare_recordings(keep=MAX_SPARE_RECORDINGS)
        return burst.drafts

    def _drafts_in(self, read_back: ReadBack) -> list[Draft]:
        logits = self.executor.resources.values[self.executor.model.logits]
        rows = logits.within(read_back[logits.buffer])
        return read_drafts(read_back[self.drafter.kernel.results], rows)

    def _bursts_in_flight(self) -> list[Burst]:
        return [burst for each in self._speculations.values() for burst in each.in_flight]

    def _abandon_bursts(self, speculation: Speculation) -> None:
        while speculation.in_flight:
            burst = speculation.in_flight.pop()
            if burst.drafts is None and burst not in self._bursts_in_flight():
                burst.recording.destroy()

    def _recording(self, slots: int, steps: int) -> Recording:
        """A spare recording that fits, or a new one with room for a longer burst."""
        for spare in self._spare:
            spare_slots, recording = spare
            if spare_slots == slots and recording.max_repeats >= steps:
                self._spare.remove(spare)
                return recording
        executor, kernel = self.executor, self.drafter.kernel
        counts = Counts(slots, slots, slots)
        works = [*executor.works, kernel.work]
        commands = [command for work in works for command in executor.commands(work, counts)]
        room = min(2 * steps, max(steps, self._max_burst_steps(slots)))
        return self._device.record(commands, executor.result_spans(slots, LOGITS, kernel), room)

    def _destroy_spare_recordings(self, keep: int) -> None:
        while len(self._spare) > keep:
            _, recording = self._spare.popleft()
            recording.destroy()


def _requests_by_run(step: Step) -> dict[Run, DraftRequest]:
    by_token = {step.outputs[output]: each for output, each in step.draft_requests.items()}
    return {run: by_token[run.last] for run in step.runs if run.last in by_token}
