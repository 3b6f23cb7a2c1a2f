"""A run's progress as bytes, for `resume`.

After the envelope comes a JSON header with the run's identity and figures, then four f32 arrays:
the parameters, Adam's two means, and the best parameters. Last is the SHA-256 of all that.

Versions 1 and 2 have only the losses and the held-out losses in their header, and version 1 has
no checksum.
"""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, replace
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np

from rwkv_web.errors import FileError, Option, OptionError
from rwkv_web.formats.envelope import Envelope
from rwkv_web.safe_json import parse_json
from rwkv_web.tuning.example import Example
from rwkv_web.tuning.progress import TuneProgress
from rwkv_web.tuning.reports import Measurement, PairShares

MAGIC = b"RWKVTUNE"
CHECKSUM_BYTES = 32

_ENVELOPE = Envelope(MAGIC, 3, "saved run", "This is not a tuning run that rwkv-web saved.")
_ARRAYS = 4


class SavedRun(NamedTuple):
    """A saved run whose arrays are yet to be read."""

    version: int  # of the format
    identity: str
    header: Any
    body: memoryview


def save_run(progress: TuneProgress, identity: str) -> bytes:
    """The bytes from which a run can be resumed.

    `identity` is a hash of the model, the examples and the options that must not change.
    """
    header = {
        "identity": identity,
        "losses": progress.losses,
        "measurements": [astuple(each) for each in progress.measurements],
        "best_step": progress.best_step,
        "is_flat": progress.is_flat,
        "own_replies": [
            (each.prompt.tolist(), each.tokens[each.scored].tolist())
            for each in progress.own_replies
        ],
    }
    arrays = (progress.parameters, progress.mean, progress.mean_square, progress.best_parameters)
    data = _ENVELOPE.pack(json.dumps(header).encode(), (array.data for array in arrays))
    return data + sha256(data).digest()


def open_saved_run(saved: object) -> SavedRun:
    """The parts of what `save_run` stored, in any version of the format."""
    if not isinstance(saved, bytes | bytearray | memoryview):
        raise OptionError(
            Option("resume"), f" takes the bytes of a saved run, not {type(saved).__name__}."
        )
    version, header_text, body = _open(bytes(saved))
    with _damage_reported():
        header = parse_json(header_text)
        if version < _ENVELOPE.version:
            header = _upgrade_header(header)
        return SavedRun(version, header["identity"], header, body)


def restore_progress(saved: SavedRun, parameter_count: int) -> TuneProgress:
    """The progress of a saved run whose identity is known to be right."""
    with _damage_reported():
        return _read_progress(saved.header, saved.body, parameter_count)


def _open(data: bytes) -> tuple[int, bytes, memoryview]:
    """The format's version, the header and the arrays' bytes."""
    envelope = _ENVELOPE
    for version in range(1, _ENVELOPE.version):
        if data.startswith(MAGIC + version.to_bytes(4, "little")):
            envelope = replace(_ENVELOPE, version=version)
    header, offset = envelope.open(data)
    checked = memoryview(data)
    if envelope.version > 1:
        checked = checked[:-CHECKSUM_BYTES]
        if sha256(checked).digest() != data[-CHECKSUM_BYTES:]:
            raise _damaged()
    return envelope.version, header, checked[offset:]


def _upgrade_header(header: Any) -> dict[str, Any]:
    """The header of version 1 or 2, whose best step is the one with the lowest held-out loss."""
    held_out_losses = header["held_out_losses"]
    _, best_step = min(((loss, step) for step, loss in held_out_losses[1:]), default=(None, None))
    return {
        **header,
        "measurements": [(step, loss, None) for step, loss in held_out_losses],
        "best_step": best_step,
        "is_flat": False,
        "own_replies": [],
    }


def _read_progress(header: Any, body: memoryview, parameter_count: int) -> TuneProgress:
    arrays = np.frombuffer(body, "<f4").reshape(_ARRAYS, parameter_count).copy()
    parameters, mean, mean_square, best_parameters = arrays
    progress = TuneProgress(
        parameters,
        mean,
        mean_square,
        best_parameters,
        losses=tuple(float(loss) for loss in header["losses"]),
        measurements=tuple(
            Measurement(int(step), loss, PairShares(*shares) if shares else None, *ordinary_losses)
            for step, loss, shares, *ordinary_losses in header["measurements"]
        ),
        best_step=header["best_step"],
        is_flat=header["is_flat"],
        own_replies=tuple(Example.after(prompt, reply) for prompt, reply in header["own_replies"]),
    )
    if not np.isfinite(arrays).all() or not _is_plausible(progress):
        raise _damaged()
    return progress


def _is_plausible(progress: TuneProgress) -> bool:
    """Whether a run could have come to this. It is all that can be checked of version 1."""
    steps = [each.step for each in progress.measurements]
    if steps and (steps[0] != 0 or steps != sorted(set(steps)) or steps[-1] > progress.steps_done):
        return False
    held_out_losses = [loss for _, loss in progress.held_out_losses]
    if not all(math.isfinite(loss) for loss in (*progress.losses, *held_out_losses)):
        return False
    if (progress.mean_square < 0).any():
        return False
    # After a crash, a file system may give zeros in place of data that it never wrote.
    has_learnt = progress.steps_done and not progress.is_flat
    if has_learnt and not (progress.parameters.any() and progress.mean_square.any()):
        return False
    return not (has_learnt and progress.best_step) or bool(progress.best_parameters.any())


@contextmanager
def _damage_reported() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError, OverflowError):
        raise _damaged() from None


def _damaged() -> FileError:
    message = "This saved run is cut off or damaged. Start again."
    return FileError(message, reason="damaged", file="The saved run")
