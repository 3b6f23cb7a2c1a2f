"""The limit on the work of compiling one request's grammar, with all its schemas and patterns."""

import time
from collections.abc import Hashable

from rwkv_web.cooperative import Pausable, Result
from rwkv_web.errors import OptionError

# A unit is about a microsecond's work. It is counted, so a schema is refused everywhere or nowhere.
MAX_WORK = 5_000_000
MAX_SECONDS = 20  # of computing, in case some work escapes the count

_ADVICE = (
    "Lower the counts in its patterns, write a length as maxLength, or give fewer tools or options."
)


class Budget:
    """Counts work, and refuses the request once there has been too much."""

    def __init__(self) -> None:
        self.spent = 0
        self._paid_for: set[Hashable] = set()

    def spend(self, work: int) -> None:
        self.spent += work
        if self.spent > MAX_WORK:
            raise _too_costly(f"{MAX_WORK:,} operations")

    def spend_once(self, product: Hashable, work: int) -> None:
        """Pay for something that was built earlier. If it recurs, it costs nothing more."""
        if product not in self._paid_for:
            self._paid_for.add(product)
            self.spend(work)


def within_time_limit(work: Pausable[Result]) -> Pausable[Result]:
    """The same work, refused once it has computed for too long. Its pauses do not count."""
    seconds = 0.0
    while seconds < MAX_SECONDS:
        started = time.perf_counter()
        try:
            next(work)
        except StopIteration as end:
            result: Result = end.value
            return result
        seconds += time.perf_counter() - started
        yield
    work.close()
    raise _too_costly(f"{MAX_SECONDS} seconds")


def _too_costly(limit: str) -> OptionError:
    return OptionError(
        f"The request's schemas and patterns take over {limit} to compile, the limit. {_ADVICE}"
    )
