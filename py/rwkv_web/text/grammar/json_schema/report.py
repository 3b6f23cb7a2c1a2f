"""The errors and warnings of compiling one schema, and the limit on its work."""

from typing import NoReturn

from rwkv_web.errors import OptionError
from rwkv_web.text.grammar.budget import Budget

_MAX_WORK = 200_000  # combinations and comparisons, a few seconds in a browser
_BUDGET_PER_WORK = 5  # each is this many units of the request's budget


class SchemaReport:
    """Where a schema's faults go. Without a list for `warnings`, the schema is strict."""

    def __init__(self, name: str, warnings: list[str] | None, budget: Budget) -> None:
        self.budget = budget
        self._name = name
        self._warnings = warnings
        self._work = 0

    def refuse(self, path: str, cause: str) -> NoReturn:
        """Raise for a fault at this JSON pointer."""
        raise OptionError(f"{self._name} cannot be enforced at {path[:200]}: {cause}.")

    def unenforced(self, path: str, cause: str) -> None:
        """Report a constraint that the grammar leaves out: an error if strict, else a warning."""
        if self._warnings is None:
            self.refuse(path, f"{cause}. Change it, or set strict: false to pass over it")
        self._warnings.append(f"{self._name} is not enforced at {path[:200]}: {cause}.")

    def spend(self, path: str, work: int = 1) -> None:
        """Count work, and refuse the schema once there has been too much."""
        self._work += work
        if self._work > _MAX_WORK:
            self.refuse(path, "its unions combine in too many ways")
        self.budget.spend(_BUDGET_PER_WORK * work)
