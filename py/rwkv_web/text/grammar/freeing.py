"""Frees long chains of objects one link at a time.

Python frees a chain by recursion. In Pyodide that can overflow the browser's stack, which ends
Python for good, and a schema's references make chains of thousands.
"""

from collections import deque
from typing import ClassVar


class ChainLink:
    _waiting: ClassVar[deque[dict[str, object]]] = deque()

    def __del__(self) -> None:
        waiting = self._waiting
        is_first = not waiting
        waiting.append(self.__dict__.copy())
        self.__dict__.clear()
        while is_first and waiting:
            waiting[0].clear()  # the links that this frees only add themselves to the queue
            waiting.popleft()
