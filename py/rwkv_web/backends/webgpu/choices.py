"""Remembers measurements between runs: in the Cache API, or in the user's cache folder.

It is only a cache, so storage that is refused, full or damaged means measuring again.
"""

import hashlib
import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

FOLDER = "tile-shapes-1"  # the number is the format's version


async def recall(key: str) -> Any:
    with suppress(Exception):
        if sys.platform == "emscripten":
            return json.loads(await (await (await _cache()).match(_url(key))).text())
        return json.loads(_path(key).read_bytes())
    return None


async def remember(key: str, value: object) -> None:
    with suppress(Exception):
        if sys.platform == "emscripten":
            import js

            await (await _cache()).put(_url(key), js.Response.new(json.dumps(value)))
        else:
            _path(key).parent.mkdir(parents=True, exist_ok=True)
            _path(key).write_text(json.dumps(value))


def _name(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:32] + ".json"


def _path(key: str) -> Path:
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return root / "rwkv-web" / FOLDER / _name(key)


def _url(key: str) -> str:
    return f"https://rwkv-web.invalid/{_name(key)}"  # only a name in the cache; never fetched


async def _cache() -> Any:
    import js

    return await js.caches.open(FOLDER)
