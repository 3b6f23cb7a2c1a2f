"""The models that can be had by name, and their addresses on each hub."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

CATALOGUE = Path(__file__).parents[1] / "data" / "catalogue.json"

# g1-0.1b, or modelscope:g1-0.1b
_NAME = re.compile(r"(modelscope:)?([\w.-]+)")


@dataclass(frozen=True)
class CatalogueEntry:
    name: str
    url: str
    sha256: str | None
    on_modelscope: bool

    @property
    def if_unreachable(self) -> str:
        if self.on_modelscope:
            return ""
        return f'ModelScope has the same file: give the model as "modelscope:{self.name}".'


def read_catalogue() -> Any:
    return json.loads(CATALOGUE.read_bytes())


def find_entry(what: object) -> CatalogueEntry | None:
    """A file of the same name comes first."""
    match = _NAME.fullmatch(what.strip().lower()) if isinstance(what, str) else None
    if match is None or os.path.lexists(str(what)):
        return None
    catalogue = read_catalogue()
    listed = next((model for model in catalogue["models"] if model["name"] == match[2]), None)
    if listed is None:
        return None
    if match[1]:
        hub, on_modelscope = os.environ.get("MODELSCOPE_ENDPOINT") or catalogue["modelscope"], True
    else:
        hub = os.environ.get("HF_ENDPOINT") or catalogue["hub"]
        on_modelscope = "modelscope" in (urlsplit(hub).hostname or "").split(".")
    # ModelScope's copies have their own history, on a branch of another name.
    place = (
        "models/{modelscope_repo}/resolve/master" if on_modelscope else "{repo}/resolve/{revision}"
    )
    path = quote(f"{place.format_map(listed)}/{listed['path']}")
    return CatalogueEntry(
        listed["name"], f"{hub.rstrip('/')}/{path}", listed.get("sha256"), on_modelscope
    )
