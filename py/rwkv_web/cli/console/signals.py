"""Signal handling for commands that must clean up before they end."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

# From `kill`, from a closed terminal, and from Windows's Ctrl-Break. No system has all three.
_TERMINATION_SIGNALS = [
    getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)
]


@contextmanager
def ending_as_on_ctrl_c() -> Iterator[None]:
    """Let `kill` and a closed terminal raise KeyboardInterrupt, so that no half file stays."""
    with ExitStack() as restore:
        for number in _TERMINATION_SIGNALS:
            if signal.getsignal(number) == signal.SIG_DFL:  # `nohup` is respected
                signal.signal(number, signal.default_int_handler)
                restore.callback(signal.signal, number, signal.SIG_DFL)
        yield
