"""Parameters of which only a few run by default, and the rest with `--full`."""

import pytest


def by_default(chosen, among):
    """Every case of `among`, for `parametrize`. Those that are not `chosen` are marked `full`."""
    among = list(among)
    assert all(case in among for case in chosen)
    return [
        pytest.param(
            *(case if isinstance(case, tuple) else [case]),
            marks=() if case in chosen else pytest.mark.full,
        )
        for case in among
    ]
