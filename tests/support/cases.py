"""Models with known logits, kept outside the repository in the folder RWKV_WEB_CASES names."""

import json
import os
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
from numpy.typing import ArrayLike

from rwkv_web.arrays import Floats
from tests.support.oracle import relative_error

_folder = os.environ.get("RWKV_WEB_CASES")
CASES_DIR = Path(_folder).resolve() if _folder else None

# A merged matrix is held as f16, and the references merge in f32. That measures up to 4.3e-4.
LORA_TOLERANCE = 5e-4


@dataclass(frozen=True)
class Case:
    """One entry of the folder's `cases.json`."""

    name: str
    model: Path
    tokens: list[int] = field(repr=False)
    tolerance: float
    expected_path: Path
    positions: list[int] | None = None  # the rows that are stored; None for all
    lora: Path | None = None
    lora_alpha: float | None = None
    state: Path | None = None

    def expected(self) -> Floats:
        """The stored logits, [positions, vocabulary]."""
        logits: Floats = np.load(self.expected_path)
        return logits

    def error(self, all_logits: ArrayLike) -> float:
        """The relative error of the logits after every token, to compare with `tolerance`."""
        logits = np.asarray(all_logits)
        stored = logits if self.positions is None else logits[self.positions]
        return relative_error(stored, self.expected())


def outside_cases() -> list[Case]:
    """Every case, or none when the variable is not set."""
    if CASES_DIR is None:
        return []
    return [
        Case(
            name=entry["name"],
            model=CASES_DIR / entry["model"],
            tokens=entry["tokens"],
            tolerance=LORA_TOLERANCE if "lora" in entry else entry["tolerance"],
            expected_path=CASES_DIR / entry["expected"],
            positions=entry.get("positions"),
            lora=CASES_DIR / entry["lora"] if "lora" in entry else None,
            lora_alpha=entry.get("lora_alpha"),
            state=CASES_DIR / entry["state"] if "state" in entry else None,
        )
        for entry in json.loads((CASES_DIR / "cases.json").read_text(encoding="utf-8"))
    ]


def case_params(by_default: Collection[str] | None = None) -> list:
    """Every case as a test's parameter. Those not named in `by_default` run only with `--full`."""
    params = []
    for case in outside_cases():
        is_default = by_default is None or case.name in by_default
        params.append(
            pytest.param(case, id=case.name, marks=[] if is_default else [pytest.mark.full])
        )
    return params
