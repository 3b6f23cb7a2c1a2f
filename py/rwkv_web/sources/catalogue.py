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
_NAME = re.compile(r"(?P<prefix>modelscope:)?(?P<name>[\w.-]+)")


@dataclass(frozen=True)
class CatalogueEntry:
    """A model of the catalogue, on the hub that it is to come from."""

    name: str
    url: str
    sha256: str | None
    on_modelscope: bool

    @property
    def other_hub_advice(self) -> str:
        """What to add to the error, if this hub cannot be reached."""
        if self.on_modelscope:
            return ""
        return f'ModelScope has the same file: give the model as "modelscope:{self.name}".'


def read_catalogue() -> Any:
    """The contents of catalogue.json."""
    return json.loads(CATALOGUE.read_bytes())


def find_entry(what: object) -> CatalogueEntry | None:
    """The entry that a name stands for, unless a file of that name exists."""
    if not isinstance(what, str):
        return None
    match = _NAME.fullmatch(what.strip().lower())
    if match is None or os.path.lexists(what):
        return None
    catalogue = read_catalogue()
    models = {model["name"]: model for model in catalogue["models"]}
    listed = models.get(match["name"])
    if listed is None:
        return None

    if match["prefix"]:
        hub = os.environ.get("MODELSCOPE_ENDPOINT") or catalogue["modelscope"]
        on_modelscope = True
    else:
        hub = os.environ.get("HF_ENDPOINT") or catalogue["hub"]
        on_modelscope = "modelscope" in (urlsplit(hub).hostname or "").split(".")
    if on_modelscope:  # its copies have their own history, on a branch of another name
        folder = f"models/{listed['modelscope_repo']}/resolve/master"
    else:
        folder = f"{listed['repo']}/resolve/{listed['revision']}"
    url = f"{hub.rstrip('/')}/{quote(folder)}/{quote(listed['path'])}"
    return CatalogueEntry(listed["name"], url, listed.get("sha256"), on_modelscope)
