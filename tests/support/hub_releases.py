"""Models as the RWKV organisation publishes them on a hub, each with the `.pth` of its weights."""

import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import rwkv_web
from tests.support.library import native_reply
from tests.support.releases import save_official_release
from tests.support.weights import random_weights, save_pth
from tests.support.word_piece import word_piece_json

REPOSITORY = "RWKV/RWKV7-G1l-0.1B-20261031"


@dataclass(frozen=True)
class Release:
    files: dict[str, bytes]  # the repository's, by path
    pth: bytes
    tokenizer: object = None  # for the `.pth`, unless that is World's
    token_of_hello: int | None = None

    def reply(self, **request):
        """What the `.pth` answers to "Hello" in a chat."""
        return native_reply(self.pth, request, tokenizer=self.tokenizer)

    async def completion(self, prompt):
        async with await rwkv_web.load(self.pth, backend="cpu", tokenizer=self.tokenizer) as engine:
            reply = await engine.completions.create(prompt=prompt, temperature=0, max_tokens=8)
            return reply["choices"][0]["text"]


def files_of_release(weights, tokenizer_json, shards):
    """The repository's files, and the `.pth`."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        pth = save_pth(weights, folder / "model.pth").read_bytes()
        release = save_official_release(
            weights, folder / "release", shards, tokenizer_json.decode()
        )
        files = {path.name: path.read_bytes() for path in release.iterdir()}
    return {**files, "README.md": b"Not needed."}, pth


@cache
def small_release():
    """Two shards, and a vocabulary that only its tokenizer.json gives. It writes words alone."""
    words = [b"hello", *(f" w{number}".encode() for number in range(40))]
    tokens = [b"", *(bytes([byte]) for byte in range(256)), *words]
    first_word = len(tokens) - len(words)
    weights = random_weights("7", vocab=320, width=128, first_value_residual=True)
    weights["head.weight"][:first_word] *= 2.0**-6
    weights["head.weight"][len(tokens) :] *= 2.0**-6
    tokenizer_json = word_piece_json(tokens, 320)
    files, pth = files_of_release(weights, tokenizer_json, shards=2)
    return Release(files, pth, tokenizer_json, first_word)
