"""The pieces in which a reply's text is produced, and the merging of their streams."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import NamedTuple

MAX_UNREAD = 64  # deltas of merged streams. A reader that falls further behind pauses them.


class TokenLogprob(NamedTuple):
    """A token's log probability, with the likeliest tokens at its place and theirs."""

    token: int
    logprob: float  # NaN for a prompt's first token, which nothing predicts
    alternatives: list[tuple[int, float]]


class ResumePoint(NamedTuple):
    """Where a choice stood after a delta. With the earlier points, it can go on from here."""

    new_tokens: list[int]  # since the delta before
    held_logprobs: list[tuple[int, TokenLogprob]]  # as `ChoiceText` holds them
    random_words: int  # that the sampler has used
    closed_early: bool  # as its grammar says


class Delta(NamedTuple):
    """The next piece of one choice's text."""

    choice: int
    text: str
    logprobs: list[TokenLogprob]  # of the tokens that this text comes from, if they are wanted
    finish_reason: str | None = None
    point: ResumePoint | None = None  # of sampled text


def join(deltas: list[Delta]) -> Delta:
    """One delta in place of several of the same choice, none of which is its last."""
    text = "".join(delta.text for delta in deltas)
    return Delta(deltas[0].choice, text, [each for delta in deltas for each in delta.logprobs])


def merge(streams: list[AsyncGenerator[Delta]], at_once: int) -> AsyncGenerator[Delta]:
    """One stream of the deltas of several. Up to `at_once` run together, and so share steps."""
    if len(streams) == 1:
        return streams[0]
    return _interleave(streams, at_once)


async def _interleave(streams: list[AsyncGenerator[Delta]], at_once: int) -> AsyncGenerator[Delta]:
    # A worker's deltas are followed in the queue by its finished task.
    queue: asyncio.Queue[Delta | asyncio.Task[None]] = asyncio.Queue()
    room_in_queue = asyncio.Semaphore(MAX_UNREAD)
    unstarted = iter(streams)

    async def work() -> None:
        for stream in unstarted:
            async with aclosing(stream):
                async for delta in stream:
                    await room_in_queue.acquire()
                    queue.put_nowait(delta)

    tasks = [asyncio.create_task(work()) for _ in streams[:at_once]]
    for task in tasks:
        task.add_done_callback(queue.put_nowait)
    running = len(tasks)
    try:
        while running:
            item = await queue.get()
            if isinstance(item, Delta):
                room_in_queue.release()
                yield item
            else:
                item.result()  # raises the stream's error, if it had one
                running -= 1
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
