"""Finds how many threads decode fastest, by timing the first tokens that the user asks for.

Decoding is limited by memory, so beyond some number a thread only adds waiting. A browser does not
say which processors are physical cores, fast cores or a container's share, and only timing can.
The number of threads changes no result.
"""

WARM_UP_STEPS = 4  # a browser is still optimising the kernels
STEPS_PER_TRIAL = 5  # odd, so that one is the median
MIN_THREADS = 2
TOLERANCE = 1.03  # fewer threads win unless they take this much longer, as they leave cores free


class ThreadSearch:
    """Halves the number of threads for as long as decoding gets no slower."""

    def __init__(self, most: int) -> None:
        self.threads = most  # for the next decoding step
        self.finished = most // 2 < MIN_THREADS
        self._best_threads = most
        self._best_seconds = float("inf")
        self._steps_to_skip = WARM_UP_STEPS
        self._seconds: list[float] = []

    def record(self, seconds: float) -> None:
        """Note the time of a decoding step on `threads`, and perhaps move to the next trial."""
        if self.finished:
            return
        if self._steps_to_skip > 0:
            self._steps_to_skip -= 1
            return
        self._seconds.append(seconds)
        if len(self._seconds) < STEPS_PER_TRIAL:
            return

        typical = sorted(self._seconds)[STEPS_PER_TRIAL // 2]
        self._seconds.clear()
        is_as_fast = typical <= self._best_seconds * TOLERANCE
        if is_as_fast:
            self._best_threads = self.threads
            self._best_seconds = min(typical, self._best_seconds)
        if is_as_fast and self.threads // 2 >= MIN_THREADS:
            self.threads //= 2
        else:
            self.threads = self._best_threads
            self.finished = True
