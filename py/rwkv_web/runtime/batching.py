"""Who is in the next step. Slots, tokens and time are shared out by request, not by sequence."""

from collections import Counter
from collections.abc import Collection

from rwkv_web.runtime.jobs import Batch, Job
from rwkv_web.runtime.owners import Owner
from rwkv_web.runtime.slots import Context

LONG_PROMPT_TOKENS = 256  # a request that reads more shares its time with the replies in progress


def admit(jobs: list[Job], expected: Collection[Context], slots: int) -> set[Context]:
    """The sequences that have a right to a slot in the next step.

    `expected` have no job now, but are about to come back. They keep their claim, unless the step
    would then be empty.
    """
    waiting = [job.context for job in jobs]
    returning = [context for context in expected if context.slot is not None]
    admitted = _first_in_line(waiting + returning, slots)
    if admitted.isdisjoint(waiting):
        return _first_in_line(waiting, slots)
    return admitted


def _first_in_line(contexts: list[Context], slots: int) -> set[Context]:
    """Every request gets one slot before any gets a second, in the order of their tickets.

    New requests jump the queue, but into half of the slots at most, so the others still advance.
    """
    if len(contexts) <= slots:
        return set(contexts)
    owners = sorted({context.owner for context in contexts}, key=lambda owner: owner.ticket)
    new_owners = [owner for owner in owners if owner.is_new]
    favoured = set(new_owners[: max(1, slots // 2)])

    places = {}
    siblings_ahead: Counter[Owner] = Counter()
    # Within a request, those that have a slot keep it.
    for context in sorted(contexts, key=lambda context: context.slot is None):
        owner = context.owner
        places[context] = (siblings_ahead[owner], owner not in favoured, owner.ticket)
        siblings_ahead[owner] += 1
    return set(sorted(contexts, key=places.__getitem__)[:slots])


def choose_batch(jobs: list[Job], max_tokens: int, max_outputs: int) -> Batch:
    """How many tokens each job reads in the next step: replies first, then the shortest prompts."""
    batch = {}
    tokens_left = max_tokens
    outputs_left = max_outputs
    for job in sorted(jobs, key=_prompt_length):
        count = min(len(job.tokens), tokens_left)
        if job.chunk:
            count = min(count, job.chunk)
        if job.every_token:
            count = min(count, outputs_left)
        if count > 0 and job.outputs(count) <= outputs_left:
            batch[job] = count
            tokens_left -= count
            outputs_left -= job.outputs(count)
    return batch


class TimeShare:
    """Splits the time evenly between long prompts and the replies in progress.

    A step that is full of a prompt takes many times as long as a reply's own. So after each, the
    long prompts sit out until the replies have had as much time again.
    """

    def __init__(self) -> None:
        self._seconds_owed = 0.0  # to the replies

    def allowed(self, jobs: list[Job]) -> list[Job]:
        """Those of the jobs that may be in the next step."""
        if self._seconds_owed > 0 and any(job.is_decoding for job in jobs):
            return [job for job in jobs if not is_long_prompt(job)]
        return jobs

    def count_step(self, seconds: float, had_long_prompt: bool) -> None:
        if had_long_prompt:
            self._seconds_owed = seconds
        else:
            self._seconds_owed -= seconds


def is_long_prompt(job: Job) -> bool:
    return _prompt_length(job) > LONG_PROMPT_TOKENS


def _prompt_length(job: Job) -> int:
    """What a job's request has read and is known to need. Reading in parts does not hide it."""
    if job.is_decoding:
        return 0
    return job.context.owner.prompt_tokens + len(job.tokens)
