"""Reading weights ahead of their use: how far, and what is left after a failure."""

import asyncio

import pytest

from rwkv_web.models.read_ahead import LARGE_PART_BYTES, MAX_BYTES, MAX_READS, ReadAhead

pytestmark = pytest.mark.quick


class SlowFile:
    """Its parts are numbers. Those from `stalls_at` on never arrive, and `fails_at` fails."""

    def __init__(self, stalls_at=1000, fails_at=None):
        self.stalls_at = stalls_at
        self.fails_at = fails_at
        self.started = []

    async def read(self, part):
        self.started.append(part)
        if part == self.fails_at:
            raise OSError(part)
        if part >= self.stalls_at:
            await asyncio.Event().wait()
        return -part


@pytest.mark.parametrize(
    ("size", "ahead_by"), [(LARGE_PART_BYTES, MAX_READS), (MAX_BYTES // 3, 3), (2 * MAX_BYTES, 1)]
)
async def test_reads_run_ahead_in_order_as_far_as_the_limits_allow(size, ahead_by):
    file = SlowFile()
    async with ReadAhead(file.read, range(40), lambda _: size) as ahead:
        for part in range(40):
            assert await ahead.read(part) == -part
            assert file.started == list(range(min(40, part + 1 + ahead_by)))


async def test_a_failure_is_raised_in_its_turn_and_ends_the_later_reads():
    tasks = asyncio.all_tasks()
    file = SlowFile(stalls_at=4, fails_at=3)
    async with ReadAhead(file.read, range(40), lambda _: 1) as ahead:
        assert [await ahead.read(part) for part in range(3)] == [0, -1, -2]
        with pytest.raises(OSError, match="3"):
            await ahead.read(3)
    assert asyncio.all_tasks() == tasks


async def test_a_cancelled_load_leaves_no_read_running():
    tasks = asyncio.all_tasks()
    has_begun = asyncio.Event()

    async def load():
        async with ReadAhead(SlowFile(stalls_at=1).read, range(40), lambda _: 1) as ahead:
            for part in range(40):
                await ahead.read(part)
                has_begun.set()

    loading = asyncio.create_task(load())
    await has_begun.wait()
    loading.cancel()
    with pytest.raises(asyncio.CancelledError):
        await loading
    assert asyncio.all_tasks() == tasks
