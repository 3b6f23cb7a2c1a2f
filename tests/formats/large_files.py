"""Sparse files in which tensors lie past 2 GiB and 4 GiB, at almost no cost in disk or time."""

import io
import json
import struct
import zipfile

import numpy as np
import torch

ROWS, COLS = (1 << 20) + 8, 1024  # of "huge", in f32: 4 GiB and 32 KiB
HUGE_BYTES = ROWS * COLS * 4
MARKED_ROWS = (ROWS // 2 + 1, ROWS - 1)  # just past 2 GiB and 4 GiB; each holds its own number
LAST = np.arange(64, dtype=np.float32).reshape(2, 32)
SAFETENSORS_HEADER = {
    "huge": {"dtype": "F32", "shape": [ROWS, COLS], "data_offsets": [0, HUGE_BYTES]},
    "last": {"dtype": "F32", "shape": [2, 32], "data_offsets": [HUGE_BYTES, HUGE_BYTES + 256]},
}


def write_huge(file):
    start = file.tell()
    for row in MARKED_ROWS:
        file.seek(start + row * COLS * 4)
        file.write(np.full(COLS, row, np.float32).tobytes())


def save_safetensors(file):
    text = json.dumps(SAFETENSORS_HEADER).encode()
    file.write(struct.pack("<Q", len(text)) + text)
    write_huge(file)
    file.write(LAST.tobytes())


def save_gguf(file):
    file.write(struct.pack("<4sIQQ", b"GGUF", 3, 2, 0))
    file.write(struct.pack("<Q4sIQQIQ", 4, b"huge", 2, COLS, ROWS, 0, 0))
    file.write(struct.pack("<Q4sIQQIQ", 4, b"last", 2, 32, 2, 0, HUGE_BYTES))
    file.write(bytes(-file.tell() % 32))
    write_huge(file)
    file.write(LAST.tobytes())


def save_rwkvcpp(file):
    file.write(struct.pack("<4s5i", b"fmgg", 101, 0, 0, 0, 0))
    file.write(struct.pack("<5i4s", 2, 4, 0, COLS, ROWS, b"huge"))
    write_huge(file)
    file.write(struct.pack("<5i4s", 2, 4, 0, 32, 2, b"last") + LAST.tobytes())


def save_pth(file):
    """torch's pickle of a small stand-in, with its sizes replaced, in a zip64 from `zipfile`."""
    small = io.BytesIO()
    torch.save({"huge": torch.zeros(257, COLS), "last": torch.from_numpy(LAST)}, small)
    pickled = zipfile.ZipFile(small).read("archive/data.pkl")
    for old, new in [
        (b"M" + struct.pack("<H", 257), b"J" + struct.pack("<i", ROWS)),
        (b"J" + struct.pack("<i", 257 * COLS), b"J" + struct.pack("<i", ROWS * COLS)),
    ]:
        assert pickled.count(old) == 1
        pickled = pickled.replace(old, new)
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("archive/data.pkl", pickled)
        entry = zipfile.ZipInfo("archive/data/0")
        entry.file_size = entry.compress_size = HUGE_BYTES
        entry.CRC, entry.header_offset = 0, file.tell()
        file.write(entry.FileHeader(zip64=True))
        write_huge(file)
        archive.filelist.append(entry)
        archive.start_dir = file.tell()
        archive.writestr("archive/data/1", LAST.tobytes())


WRITERS = (save_safetensors, save_gguf, save_rwkvcpp, save_pth)
