"""File type detection: what a file is, by its first bytes."""

import re

from rwkv_web.errors import FileError, IsStateError, Option, Reason
from rwkv_web.sources import Source

HEAD_BYTES = 512
TEXT_HEAD_BYTES = 4096
MIN_FILE_BYTES = 16  # every signature fits in this many

_BYTE_ORDER_MARK = re.compile(rb"\A(\xef\xbb\xbf|\xff\xfe|\xfe\xff)")
_TEXT_START = rb"(\xef\xbb\xbf)?\s*"  # a byte-order mark and blank lines

# The first that matches decides.
_SIGNATURES = {
    "torch": rb"PK\x03\x04",
    "torch-legacy": rb"\x80[\x02-\x05](\x95.{8})?\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19",
    "gguf": rb"GGUF",
    "rwkv.cpp": rb"fmgg[\x64\x65]\0\0\0",
    "rwkv7.c": rb"rwkv7\.c\0",
    "rmpack": rb"RWKVMBLE",
    "state": rb"RWKVSTAT",
    "chat-state": rb"RWKVCHAT",
    "llama": rb"fmgg\x01\0\0\0|tjgg|lmgg",
    "lfs": _TEXT_START + rb"(?i:version https://(git-lfs|hawser)\.github\.com/spec)",
    "html": _TEXT_START
    + rb"(<\?xml[^>]*>\s*)?<(?i:!doctype html|html|head|body|!--|meta|title|script|h1|div)",
    "json": _TEXT_START + rb"(\{\s*[\"}]|\[\s*[\"{\[\]0-9])[^\0]*\Z",
    # Eight bytes of length, then JSON. Any length matches, so that the reader can report a bad one.
    "safetensors": rb"(?=.{0,7}[\0\xff]).{8}\s*\{|.{8}\{\"",
    "pickle": rb"\x80[\x02-\x05]|c[a-z_.]+\n\w+\n",
    "archive": rb"\x1f\x8b|BZh|\xfd7zXZ|7z\xbc\xaf|\x28\xb5\x2f\xfd|Rar!|.{257}ustar",
    "empty": rb"\Z",
    "zeros": rb"\0+\Z",
}

CONTAINERS = ("safetensors", "torch", "torch-legacy", "gguf", "rwkv.cpp", "rwkv7.c", "rmpack")
# The page sorts dropped files by these, so they must be valid in JavaScript too.
WEIGHTS_SIGNATURES = [_SIGNATURES[kind] for kind in (*CONTAINERS, "state", "llama")]

# What to say of each kind of file that holds no tensors.
_EXPLANATIONS = {
    "lfs": "is a git-lfs pointer, not the weights. Run `git lfs pull`, or download the file "
    "itself (on Hugging Face, a /resolve/ address in place of /raw/).",
    "html": "is an HTML page, not the weights: perhaps an error or a sign-in page. Use the direct "
    "download address (on Hugging Face, /resolve/ in place of /blob/).",
    "llama": "is a legacy LLaMA ggml file, a transformer. Only RWKV models run here.",
    "chat-state": "is a chat state that rwkv-web exported, not weights. Import it into an engine "
    "that holds its model.",
    "json": "is a JSON file, not the weights. Open it together with the weights, or open those.",
    "pickle": "is a bare Python pickle, not a PyTorch checkpoint. Nothing in it was run. Save the "
    "model's state_dict with torch.save.",
    "archive": "is a compressed file or an archive. Unpack it and open the model inside.",
    "empty": "is empty (0 bytes), like a download that was cut off. Download or copy it again.",
    "zeros": "starts with nothing but zeros, like an unfinished download. Download it again.",
}
_REASONS: dict[str, Reason] = {
    "lfs": "lfs-pointer",
    "html": "web-page",
    "empty": "damaged",
    "zeros": "damaged",
}


async def sniff(source: Source) -> str:
    """The kind of file: one of `CONTAINERS`, or one that `not_a_model` can explain."""
    head = await read_head(source, HEAD_BYTES)
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return kind
    return "unknown"


async def read_head(source: Source, size: int) -> bytes:
    """The first `size` bytes, or the whole of a shorter file."""
    return (await source.read(0, min(size, source.size))).tobytes()


async def read_text_head(source: Source, size: int = TEXT_HEAD_BYTES) -> bytes:
    """The start of a text file, for finding ASCII keywords in. It is not decoded.

    Dropping zero bytes makes the keywords show in UTF-16 and UTF-32 too. A config in the wrong
    encoding is then recognised and refused, and not passed over.
    """
    head = await read_head(source, size)
    return _BYTE_ORDER_MARK.sub(b"", head.replace(b"\0", b""))


def not_a_model(source: Source, kind: str, head: bytes = b"") -> FileError:
    """The error for a file of a `kind` that holds no tensors. `head` is its first bytes."""
    file = source.name
    if kind == "state":
        return IsStateError(
            f"{file} is a state that rwkv-web exported, not weights. Give it as ",
            Option("state"),
            " when you load its model.",
            file=file,
        )
    if kind == "unknown":
        seen = f": it starts {repr(head).removeprefix('b')}" if head else ""
        if source.size < MIN_FILE_BYTES:
            seen = f", or is cut off: it has only {source.size} bytes"
        return FileError(
            f"{file} is not a model file of a known kind{seen}. PyTorch, safetensors, GGUF, "
            "rwkv.cpp and rwkv7.c files can be opened.",
            reason="unknown-format",
            file=file,
        )
    reason = _REASONS.get(kind, "unknown-format")
    return FileError(f"{file} {_EXPLANATIONS[kind]}", reason=reason, file=file)
