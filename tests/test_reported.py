"""Inputs from users' reports. Each folder has a `check.py` that knows the right result."""

import runpy

import pytest

from tests.support.cases import CASES_DIR

FOLDERS = [CASES_DIR / "reported", CASES_DIR.parent / "found" / "inputs"] if CASES_DIR else []
CHECKS = [check for folder in FOLDERS for check in sorted(folder.glob("*/check.py"))]


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.parent.name)
def test_reported_input(check):
    with pytest.raises(SystemExit, match=r"^0$"):
        runpy.run_path(check)
