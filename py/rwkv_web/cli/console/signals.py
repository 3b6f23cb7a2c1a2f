"""Ending in good order, for the commands that write files."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def ending_as_on_ctrl_c() -> Iterator[None]:
    """`kill` and a closed terminal raise KeyboardInterrupt, so that no half file stays behind."""
    with ExitStack() as stack:
        for name in ("SIGTERM", "SIGHUP", "SIGBREAK"):
            number = getattr(signal, name, None)
            if number and signal.getsignal(number) == signal.SIG_DFL:  # `nohup` is respected
                signal.signal(number, signal.default_int_handler)
                stack.callback(signal.signal, number, signal.SIG_DFL)
        yield
