"""A run's progress as bytes, for `resume`.

After the envelope comes a JSON header with the run's identity and losses, then four f32 arrays:
the parameters, Adam's two means, and the best parameters. Version 2 ends with the SHA-256 of all
that comes before. Version 1 has no checksum.
"""

import json
import math
from dataclasses import replace
from hashlib import sha256
from typing import Any

import numpy as np

from rwkv_web.errors import FileError, Option, OptionError
from rwkv_web.formats.envelope import Envelope
from rwkv_web.safe_json import parse_json
from rwkv_web.tuning.progress import TuneProgress

MAGIC = b"RWKVTUNE"
CHECKSUM_BYTES = 32

_ENVELOPE = Envelope(MAGIC, 2, "saved run", "This is not a tuning run that rwkv-web saved.")
_VERSION_1 = replace(_ENVELOPE, version=1)
_VERSION_1_START = MAGIC + (1).to_bytes(4, "little")
_READ_DIFFERENTLY = (
    " If all of those are the same: rwkv-web 0.1.0 saved this run, and it read some rows "
    "differently. For one, it learnt replies that are marked not to be learnt. Such a run must "
    "start again."
)


def save_run(progress: TuneProgress, identity: str) -> bytes:
    """The bytes from which a run can be resumed.

    `identity` is a hash of the model, the examples and the options that must not change.
    """
    header = {
        "identity": identity,
        "losses": progress.losses,
        "held_out_losses": progress.held_out_losses,
    }
    arrays = (progress.parameters, progress.mean, progress.mean_square, progress.best_parameters)
    data = _ENVELOPE.pack(json.dumps(header).encode(), (array.data for array in arrays))
    return data + sha256(data).digest()


def restore_run(saved: object, identity: str, parameter_count: int) -> TuneProgress:
    """The progress that `save_run` stored, if it is whole and of a run with this identity."""
    if not isinstance(saved, bytes | bytearray | memoryview):
        raise OptionError(
            Option("resume"), f" takes the bytes of a saved run, not {type(saved).__name__}."
        )
    data = bytes(saved)
    header_text, body = _open(data)
    try:
        header = parse_json(header_text)
        if header["identity"] == identity:
            return _read_progress(header, body, parameter_count)
    except (ValueError, TypeError, LookupError, OverflowError):
        raise _damaged() from None
    raise OptionError(
        "This run was saved with another model, other examples, or another method, rank, alpha, "
        "choice of matrices, batch or seed. Give the same, or leave ",
        Option("resume"),
        " out.",
        _READ_DIFFERENTLY if data.startswith(_VERSION_1_START) else "",
    )


def _open(data: bytes) -> tuple[bytes, memoryview]:
    """The header and the arrays' bytes."""
    if data.startswith(_VERSION_1_START):
        header, offset = _VERSION_1.open(data)
        return header, memoryview(data)[offset:]
    header, offset = _ENVELOPE.open(data)
    checked = memoryview(data)[:-CHECKSUM_BYTES]
    if sha256(checked).digest() != data[-CHECKSUM_BYTES:]:
        raise _damaged()
    return header, checked[offset:]


def _read_progress(header: Any, body: memoryview, parameter_count: int) -> TuneProgress:
    arrays = np.frombuffer(body, "<f4").reshape(4, parameter_count).copy()
    parameters, mean, mean_square, best_parameters = arrays
    losses = tuple(float(loss) for loss in header["losses"])
    held_out_losses = tuple((int(step), float(loss)) for step, loss in header["held_out_losses"])
    progress = TuneProgress(parameters, mean, mean_square, best_parameters, losses, held_out_losses)
    if not np.isfinite(arrays).all() or not _is_plausible(progress):
        raise _damaged()
    return progress


def _is_plausible(progress: TuneProgress) -> bool:
    """Whether a run could have come to this. It is all that can be checked of version 1."""
    steps = [step for step, _ in progress.held_out_losses]
    if steps and (steps[0] != 0 or steps != sorted(set(steps)) or steps[-1] > progress.steps_done):
        return False
    held_out_losses = [loss for _, loss in progress.held_out_losses]
    if not all(math.isfinite(loss) for loss in (*progress.losses, *held_out_losses)):
        return False
    if (progress.mean_square < 0).any():
        return False
    # After a crash, a file system may give zeros in place of data that it never wrote.
    if progress.steps_done and not (progress.parameters.any() and progress.mean_square.any()):
        return False
    return progress.best_step is None or bool(progress.best_parameters.any())


def _damaged() -> FileError:
    message = "This saved run is cut off or damaged. Start again."
    return FileError(message, reason="damaged", file="The saved run")
