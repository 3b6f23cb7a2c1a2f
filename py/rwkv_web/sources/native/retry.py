"""When a failed request is tried again. `web/downloads/http/retry.ts` has the same rules."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from rwkv_web.errors import FileError
from rwkv_web.sources.address import means_absent

REQUEST_PAUSES = (0.3, 1.0)  # in seconds, between the three tries of a request
DOWNLOAD_PAUSES = (*REQUEST_PAUSES, 3.0, 8.0)  # two more tries, if it is the connection that fails
LONGEST_WAIT_SECONDS = 330  # for a busy server. Hugging Face counts requests by five minutes.

Result = TypeVar("Result")


async def with_retries(
    attempt: Callable[[], Awaitable[Result]], position: Callable[[], int] | None = None
) -> Result:
    """Await `attempt` until it succeeds or its tries are used up.

    A download gives `position`, the bytes that have arrived. A try that gets further than any
    before it starts a new count.
    """
    furthest = position() if position else 0
    failures = 0
    seconds_waited = 0.0
    while True:
        try:
            return await attempt()
        except FileError as error:
            if position and position() > furthest:
                furthest = position()
                failures = 0
                seconds_waited = 0
            if error.reason == "rate-limited":
                pause = float(error.details["seconds"])
                seconds_waited += pause
                if seconds_waited > LONGEST_WAIT_SECONDS:
                    raise
                log = logging.getLogger("rwkv_web")
                log.warning("%s is busy. Waiting %.0f s, as it asks.", error.details["host"], pause)
            else:
                pauses = _pauses_after(error, is_download=position is not None)
                if failures >= len(pauses):
                    raise
                pause = pauses[failures]
                failures += 1
        await asyncio.sleep(pause)


def _pauses_after(error: FileError, is_download: bool) -> Sequence[float]:
    if error.reason == "network":
        return DOWNLOAD_PAUSES if is_download else REQUEST_PAUSES
    if error.reason == "server" and not means_absent(error):
        return REQUEST_PAUSES
    # In mid-download a web page is a passing fault. To a first request it is the server's answer.
    if error.reason == "web-page" and is_download:
        return REQUEST_PAUSES
    return ()
