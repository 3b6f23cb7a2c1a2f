"""Tells what a file is from its first bytes."""

import re

from rwkv_web.errors import FileError, IsStateError
from rwkv_web.sources import Source

HEAD_BYTES = 512

_SIGNATURES = {
    "torch": rb"PK\x03\x04",
    "torch-legacy": rb"\x80[\x02-\x05](\x95.{8})?\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19",
    "gguf": rb"GGUF",
    "rwkv.cpp": rb"fmgg[\x64\x65]\0\0\0",
    "rwkv7.c": rb"rwkv7\.c\0",
    "state": rb"RWKVSTAT",
    "chat-state": rb"RWKVCHAT",
    "llama": rb"fmgg\x01\0\0\0|tjgg|lmgg",
    "lfs": rb"(\xef\xbb\xbf)?\s*(?i:version https://(git-lfs|hawser)\.github\.com/spec)",
    "html": rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?"
    rb"<(?i:!doctype html|html|head|body|!--|meta|title|script|h1|div)",
    "json": rb"(\xef\xbb\xbf)?\s*(\{\s*[\"}]|\[\s*[\"{\[\]0-9])[^\0]*\Z",
    # The length is not part of the signature, so that an impossible one is reported as such.
    "safetensors": rb"(?=.{0,7}[\0\xff]).{8}\s*\{|.{8}\{\"",
    "pickle": rb"\x80[\x02-\x05]|c[a-z_.]+\n\w+\n",
    "archive": rb"\x1f\x8b|BZh|\xfd7zXZ|7z\xbc\xaf|\x28\xb5\x2f\xfd|Rar!|.{257}ustar",
    "empty": rb"\Z",
    "zeros": rb"\0+\Z",
}

CONTAINERS = ("safetensors", "torch", "torch-legacy", "gguf", "rwkv.cpp", "rwkv7.c")

_WHAT_OPENS = "PyTorch, safetensors, GGUF, rwkv.cpp and rwkv7.c files"
_EXPLANATIONS = {
    "lfs": "is a git-lfs pointer, not the weights. Run `git lfs pull`, or download the file "
    "itself (on Hugging Face, a /resolve/ address in place of /raw/).",
    "html": "is an HTML page, not the weights: perhaps an error or a sign-in page. Use the direct "
    "download address (on Hugging Face, /resolve/ in place of /blob/).",
    "llama": "is a legacy LLaMA ggml file, a transformer. Only RWKV models run here.",
    "state": "is a state that rwkv-web exported, not weights. Give it as `state` when you load its "
    "model.",
    "chat-state": "is a chat state that rwkv-web exported, not weights. Import it into an engine "
    "that holds its model.",
    "json": "is a JSON file, not the weights. Open it together with the weights, or open those.",
    "pickle": "is a bare Python pickle, not a PyTorch checkpoint. Nothing in it was run. Save the "
    "model's state_dict with torch.save.",
    "archive": "is a compressed file or an archive. Unpack it and open the model inside.",
    "empty": "is empty (0 bytes), like a download that was cut off. Download or copy it again.",
    "zeros": "starts with nothing but zeros, like an unfinished download. Download it again.",
    "unknown": f"is not a model file of a known kind, or is cut off. {_WHAT_OPENS} can be opened.",
}


async def sniff(source: Source) -> str:
    """One of `CONTAINERS`, or a kind of file that `not_a_model` can explain."""
    head = (await source.read(0, min(HEAD_BYTES, source.size))).tobytes()
    kinds = (kind for kind, pattern in _SIGNATURES.items() if re.match(pattern, head, re.DOTALL))
    return next(kinds, "unknown")


def not_a_model(source: Source, kind: str) -> FileError:
    error = IsStateError if kind == "state" else FileError
    return error(f"{source.name} {_EXPLANATIONS[kind]}")
