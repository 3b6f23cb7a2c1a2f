"""A run's progress as bytes, for `resume`.

After the envelope comes a JSON header with the run's identity and figures, then four f32 arrays:
the parameters, Adam's two means, and the best parameters. Last is the SHA-256 of all that.

Versions 1 and 2 have only the losses and the held-out losses in their header, and version 1 has
no checksum.
"""

import json
import math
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


class RestoredRun(NamedTuple):
    """A saved run, ready to go on."""

    progress: TuneProgress
    has_other_examples: bool  # than those that its steps so far were made with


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


def restore_run(saved: object, identity: str, parameter_count: int) -> RestoredRun:
    """The progress that `save_run` stored, if it is whole and of a run with this identity.

    The release that wrote version 1 read some rows differently, and its hash cannot show whether
    that is all that differs. Such a run goes on if its parameters fit, and is measured afresh.
    """
    if not isinstance(saved, bytes | bytearray | memoryview):
        raise OptionError(
            Option("resume"), f" takes the bytes of a saved run, not {type(saved).__name__}."
        )
    version, header_text, body = _open(bytes(saved))
    try:
        header = parse_json(header_text)
        if version < _ENVELOPE.version:
            header = _upgrade_header(header)
        if header["identity"] == identity:
            return RestoredRun(_read_progress(header, body, parameter_count), False)
        if version == 1 and len(body) == _ARRAYS * parameter_count * np.float32().nbytes:
            progress = _read_progress(header, body, parameter_count)
            return RestoredRun(replace(progress, measurements=(), best_step=None), True)
    except (ValueError, TypeError, LookupError, OverflowError):
        raise _damaged() from None
    raise OptionError(
        "This run was saved with another model, other examples, or another method, rank, alpha, "
        "choice of matrices, batch, seed or beta. Give the same, or leave ",
        Option("resume"),
        " out.",
    )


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


def _damaged() -> FileError:
    message = "This saved run is cut off or damaged. Start again."
    return FileError(message, reason="damaged", file="The saved run")
