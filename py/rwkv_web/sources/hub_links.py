"""Links to a hub's pages, as people copy them from a browser, and the files that they stand for.

A repository is searched for the names that Hugging Face's libraries save a model under. That needs
no list of its files, so it works on any mirror, and from the cache when there is no network.
"""

import os
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from rwkv_web.errors import FileError
from rwkv_web.sources.address import Address, means_absent
from rwkv_web.sources.remote import DownloadGroup, UrlSource
from rwkv_web.sources.source import Source

# In the order of preference.
WEIGHTS_NAMES = (
    "model.safetensors.index.json",
    "model.safetensors",
    "adapter_model.safetensors",
    "pytorch_model.bin.index.json",
    "pytorch_model.bin",
    "adapter_model.bin",
)
COMPANION_NAMES = ("config.json", "tokenizer.json")

_HUGGING_FACE_HOST = re.compile(r"(www\.)?(huggingface\.co|hf\.co)")
_OTHER_HUB_HOST = re.compile(r"hf-mirror\.com|(.+\.)?modelscope\..+")
_REPOSITORY = r"\w[\w.-]*/\w[\w.-]*"
_HUGGING_FACE_PAGE = re.compile(
    rf"/(?P<repo>{_REPOSITORY})(/(?P<view>tree|blob)/(?P<revision>[^/]+)(/(?P<path>.+))?)?"
)
_MODELSCOPE_PAGE = re.compile(
    rf"/(?P<repo>models/{_REPOSITORY})"
    r"(/files|/summary|/(?P<view>tree|file/view)/(?P<revision>[^/]+)(/(?P<path>.+))?)?"
)
_FILE_ENDING = re.compile(r"\.(safetensors|st|pth|pt|ckpt|bin|gguf|state|jsonl?|txt)$", re.I)
_MODEL_ON_HUB = re.compile(r"/resolve/.+/(pytorch_)?model[-.][^/]+$")


@dataclass(frozen=True)
class HubPage:
    """A page of a repository, a folder or a file."""

    files: list[Address]  # those that it may stand for, in the order of preference
    is_certain: bool  # on another host than a known hub, the link may be a file's own


def parse_hub_page(url: str) -> HubPage | None:
    """The hub's page that a URL names. None if it does not have the shape of one."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    origin = f"{parts.scheme}://{parts.netloc}"
    mirror = os.environ.get("HF_ENDPOINT", "").rstrip("/")
    if _HUGGING_FACE_HOST.fullmatch(host):
        origin = mirror or "https://huggingface.co"
        is_certain = True
    else:
        is_certain = origin == mirror or bool(_OTHER_HUB_HOST.fullmatch(host))

    path = parts.path.rstrip("/")
    match = _MODELSCOPE_PAGE.fullmatch(path) or _HUGGING_FACE_PAGE.fullmatch(path)
    if match is None:
        return None
    if not is_certain and not match["view"] and _FILE_ENDING.search(path):
        return None
    main_branch = "master" if match.re is _MODELSCOPE_PAGE else "main"
    target = f"{origin}/{match['repo']}/resolve/{match['revision'] or main_branch}"
    if match["path"]:
        target += f"/{match['path']}"
    if match["view"] in ("blob", "file/view"):
        return HubPage([Address(target)], is_certain)
    return HubPage([Address(f"{target}/{name}") for name in WEIGHTS_NAMES], is_certain)


async def open_link(address: Address, group: DownloadGroup) -> UrlSource:
    """The file at a URL, or the weights that a hub's page stands for."""
    page = parse_hub_page(address.url)
    if page is None:
        return await group.open(address)
    for file in page.files:
        if await group.has_copy(file):
            return await group.open(file)
    if page.is_certain:
        return await _open_page(address, page, group)
    try:
        return await group.open(address)
    except FileError as error:
        if not means_absent(error):
            raise
        weights = await _open_first(page.files, group)
        if isinstance(weights, FileError):
            raise
        return weights


async def open_companions(weights: UrlSource) -> list[Source]:
    """The config and the vocabulary of a model that lies on a hub in Hugging Face's layout."""
    if not _MODEL_ON_HUB.search(urlsplit(weights.address.url).path):
        return []
    companions = [await weights.sibling(name) for name in COMPANION_NAMES]
    return [source for source in companions if source]


async def _open_page(link: Address, page: HubPage, group: DownloadGroup) -> UrlSource:
    weights = await _open_first(page.files, group)
    if not isinstance(weights, FileError):
        return weights
    if len(page.files) == 1 or weights.reason != "not-found":
        raise weights
    raise FileError(
        f"{link} holds no model.safetensors, or other weights under a usual name. Give the link "
        "to the file itself.",
        reason="not-found",
        file=link.name,
    )


async def _open_first(files: list[Address], group: DownloadGroup) -> UrlSource | FileError:
    """The first of these files that the server has, or else its answer for the first."""
    absences = []
    for file in files:
        try:
            return await group.open(file)
        except FileError as error:
            if not means_absent(error):
                raise
            absences.append(error)
    return absences[0]
