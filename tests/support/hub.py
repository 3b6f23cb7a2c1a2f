"""A local stand-in for the Hugging Face hub and its CDN, which can be made to misbehave.

    with running_hub() as hub:
        hub.publish("owner/repo", {"model.pth": data})
        hub.faults += [Fault(drop_at=0.5), Fault(html=True)]

As on the real hub, a large file is a redirect to a signed address on another origin, its SHA-256
is in the tree and on that redirect only, and the CDN's ETag is some other hash. An address that was
signed for a range serves no other. ModelScope, at `hub.modelscope_url`, has its own repositories,
does not redirect, and answers a range with 200.
"""

import hashlib
import json
import math
import re
import socket
import sys
import threading
import time
import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

TREE_PAGE = 4
HOLD_SECONDS = 300
EXPOSED = (
    "ETag, Link, Content-Range, Accept-Ranges, X-Repo-Commit, X-Linked-Size, X-Linked-ETag, "
    "X-Error-Code, X-Error-Message, RateLimit"
)
REPO = r"(?P<repo>[^/]+/[^/]+)"


@dataclass
class Fault:
    """What goes wrong with one download. Places are fractions of the whole file."""

    drop_at: float | None = None
    hold_at: float | None = None  # goes on after `release.set()`
    ignore_range: bool = False
    html: bool = False
    status: int | None = None
    corrupt: bool = False
    release: threading.Event = field(default_factory=threading.Event)


@dataclass
class Hub:
    url: str = ""
    cdn_url: str = ""
    modelscope_ip_url: str = ""
    # A download is a request to the CDN for a whole file or all its rest. Each takes one fault.
    faults: list[Fault] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)  # the byte that each download asked for first
    requests: list[tuple[str, str, dict[str, str]]] = field(default_factory=list)
    gated: set[str] = field(default_factory=set)
    api_status: int | None = None
    # Until this time on the monotonic clock, a file's address answers 429 with `busy_header`.
    busy_until: float = 0.0
    busy_header: str = "RateLimit"
    blocked: bool = False  # Hugging Face drops every connection, as from China
    cdn_blocked: bool = False
    refused: list[int] = field(default_factory=list)  # the status of each 403 and 429
    sent: int = 0  # bytes of files
    _commits: dict[str, dict[str, dict[str, bytes]]] = field(default_factory=dict)
    _signed: dict[str, bytes] = field(default_factory=dict)
    _ranges: dict[str, str] = field(default_factory=dict)  # what an address was signed for
    _holds: list[Fault] = field(default_factory=list)

    @property
    def modelscope_url(self):
        """Browsers take any name under `localhost` for loopback. Python may not."""
        return self.modelscope_ip_url.replace("127.0.0.1", "modelscope.localhost")

    def publish_on_modelscope(self, repo, files):
        return self.publish(f"modelscope:{repo}", files)

    def publish(self, repo, files, keep_history=True):
        """Makes `files`, from path to bytes, the repository's newest commit, and names it."""
        history = self._commits.get(repo, {}) if keep_history else {}
        digests = {path: _sha256(data) for path, data in files.items()}
        commit = hashlib.sha1(repr((list(history), digests)).encode()).hexdigest()
        self._commits[repo] = {**history, commit: dict(files)}
        return commit

    def plain_url(self, name, data):
        """A file on a server that knows nothing of repositories or hashes."""
        self._signed[f"/plain/{name}"] = data
        return f"{self.cdn_url}/plain/{quote(name)}"


@contextmanager
def running_hub():
    hub = Hub()
    with ExitStack() as stack:
        handlers = (_HubHandler, _CdnHandler, _ModelScopeHandler)
        servers = [stack.enter_context(_Server(handler, hub)) for handler in handlers]
        urls = [f"http://127.0.0.1:{server.server_port}" for server in servers]
        hub.url, hub.cdn_url, hub.modelscope_ip_url = urls
        for server in servers:
            threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield hub
        finally:
            for fault in hub._holds:
                fault.release.set()
            for server in servers:
                server.shutdown()


def request_budget(size):
    """The most requests that loading a file may take. A redirect and its target are two."""
    return 20 + size // (4 << 20)


def _is_large(path):
    return not path.endswith((".json", ".md", ".txt"))


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, handler, hub):
        super().__init__(("127.0.0.1", 0), handler)
        self.hub = hub

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    range_status = 206

    def do_GET(self):
        self.hub = self.server.hub
        self.hub.requests.append((self.command, self.path, dict(self.headers)))
        if self.command == "OPTIONS":  # The CDN has been seen to fail preflights.
            return self.reply(403)
        url = urlsplit(self.path)
        return self.route(unquote(url.path), parse_qs(url.query))

    do_HEAD = do_OPTIONS = do_GET

    def start(self, status, length, headers):
        if status in (403, 429):
            self.hub.refused.append(status)
        self.send_response(status)
        for name, value in {**self.cors(), "Content-Length": length, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def reply(self, status, body=b"", headers=None):
        self.start(status, len(body), headers or {})
        if self.command != "HEAD":
            self.wfile.write(body)

    def next_fault(self):
        rest = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", "bytes=0-"))
        if not rest or self.command != "GET":
            return Fault()
        self.hub.starts.append(int(rest[1]))
        return self.hub.faults.pop(0) if self.hub.faults else Fault()

    def send_file(self, data, fault):
        etag = _sha256(b"not the hash" + _sha256(data).encode())
        headers = {"Content-Type": "application/octet-stream", "ETag": f'"{etag}"'}
        status, first, stop = 200, 0, len(data)
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if asked and not fault.ignore_range:
            status, first = self.range_status, int(asked[1])
            stop = min(stop, int(asked[2]) + 1) if asked[2] else stop
            if first >= len(data):
                return self.reply(416, headers={"Content-Range": f"bytes */{len(data)}"})
            headers["Content-Range"] = f"bytes {first}-{stop - 1}/{len(data)}"
        self.start(status, stop - first, headers)
        if self.command == "HEAD":
            return None
        self.hub.sent += stop - first
        if fault.corrupt:
            data = data[:-1] + bytes([data[-1] ^ 1])
        cut = max(first, min(stop, int(len(data) * (fault.hold_at or fault.drop_at or 1))))
        self.wfile.write(data[first:cut])
        if fault.hold_at:
            self.hub._holds.append(fault)
            fault.release.wait(HOLD_SECONDS)
        if fault.drop_at:
            self.close_connection = True
            return self.connection.shutdown(socket.SHUT_WR)
        return self.wfile.write(data[cut:stop])

    def log_message(self, *_):
        pass


class _CdnHandler(_Handler):
    def cors(self):
        return {"Access-Control-Allow-Origin": "*", "Access-Control-Expose-Headers": "*"}

    def route(self, path, query):
        if self.hub.cdn_blocked:
            self.close_connection = True
            return None
        if path in self.hub._ranges and self.hub._ranges[path] != self.headers.get("Range"):
            return self.reply(403)
        fault = self.next_fault()
        if fault.html:
            page = b"<!doctype html><title>Sign in to this network</title>"
            return self.reply(200, page, {"Content-Type": "text/html; charset=utf-8"})
        if fault.status or path not in self.hub._signed:
            return self.reply(fault.status or 404)
        return self.send_file(self.hub._signed[path], fault)


class _HubHandler(_Handler):
    prefix, branch = "", "main"

    def cors(self):
        origin = self.headers.get("Origin", "*")
        return {"Access-Control-Allow-Origin": origin, "Access-Control-Expose-Headers": EXPOSED}

    def route(self, path, query):
        if self.hub.blocked and not self.prefix:
            self.close_connection = True
            return None
        if path.startswith("/api/") and self.hub.api_status:
            return self.reply(self.hub.api_status)
        for pattern, answer in self.routes().items():
            if match := re.fullmatch(pattern, path):
                return self.in_repository(answer, match.groupdict(), query)
        return self.reply(404)

    def routes(self):
        return {
            rf"/api/models/{REPO}(/revision/(?P<revision>.+))?": self.about,
            rf"/api/models/{REPO}/tree/(?P<revision>[^/]+)": self.tree,
            rf"/{REPO}/resolve/(?P<revision>[^/]+)/(?P<path>.+)": self.resolve,
            rf"/{REPO}/blob/(?P<revision>[^/]+)/(?P<path>.+)": self.web_page,
        }

    def in_repository(self, answer, parts, query):
        history = self.hub._commits.get(self.prefix + parts["repo"])
        if history is None:
            return self.error(401, "RepoNotFound")
        revision = parts.get("revision") or query.get("Revision", [self.branch])[0]
        commit = list(history)[-1] if revision == self.branch else revision
        if commit not in history:
            return self.error(404, "RevisionNotFound")
        return answer(commit=commit, files=history[commit], query=query, **parts)

    def error(self, status, code):
        self.json({"error": code}, status, {"X-Error-Code": code})

    def json(self, value, status=200, headers=None):
        headers = {"Content-Type": "application/json", **(headers or {})}
        self.reply(status, json.dumps(value).encode(), headers)

    def about(self, repo, commit, files, **_):
        self.json({"id": repo, "sha": commit, "siblings": [{"rfilename": f} for f in files]})

    def tree(self, files, query, **_):
        folders = sorted({path.rpartition("/")[0] for path in files} - {""})
        entries = [{"type": "directory", "path": folder, "size": 0} for folder in folders]
        for path, data in sorted(files.items()):
            entry = {"type": "file", "path": path, "size": len(data)}
            entry["oid"] = hashlib.sha1(data).hexdigest()
            if _is_large(path):
                entry["lfs"] = {"oid": _sha256(data), "size": len(data)}
            entries.append(entry)
        if query.get("recursive") != ["true"]:
            entries = [entry for entry in entries if "/" not in entry["path"]]
        first = int(query.get("cursor", ["0"])[0])
        rest = f"{urlsplit(self.path).path}?recursive=true&cursor={first + TREE_PAGE}"
        more = len(entries) > first + TREE_PAGE
        link = {"Link": f'<{self.hub.url}{rest}>; rel="next"'} if more else {}
        self.json(entries[first : first + TREE_PAGE], headers=link)

    def resolve(self, repo, commit, files, path, **_):
        if repo in self.hub.gated:
            return self.error(401, "GatedRepo")
        if path not in files:
            return self.error(404, "EntryNotFound")
        if (wait := math.ceil(self.hub.busy_until - time.monotonic())) > 0:
            asked = {"RateLimit": f'"resolvers";r=0;t={wait}', "Retry-After": wait}
            return self.reply(429, headers={self.hub.busy_header: asked[self.hub.busy_header]})
        data = files[path]
        if not _is_large(path):
            return self.send_file(data, Fault())
        signed = f"/signed/{uuid.uuid4()}"
        self.hub._signed[signed] = data
        if self.command == "GET" and "Range" in self.headers:
            self.hub._ranges[signed] = self.headers["Range"]
        headers = {
            "Location": f"{self.hub.cdn_url}{signed}?Expires=3600",
            "X-Repo-Commit": commit,
            "X-Linked-Size": len(data),
            "X-Linked-ETag": f'"{_sha256(data)}"',
        }
        return self.reply(302, headers=headers)

    def web_page(self, **_):
        self.reply(200, b"<!doctype html><title>A file</title>", {"Content-Type": "text/html"})


class _ModelScopeHandler(_HubHandler):
    prefix, branch, range_status = "modelscope:", "master", 200

    def routes(self):
        return {
            rf"/api/v1/models/{REPO}/repo/files": self.listing,
            rf"/models/{REPO}/resolve/(?P<revision>[^/]+)/(?P<path>.+)": self.resolve,
        }

    def listing(self, files, **_):
        entries = [
            {"Type": "blob", "Path": path, "Size": len(data), "Sha256": _sha256(data)}
            for path, data in files.items()
        ]
        self.json({"Success": True, "Data": {"Files": entries}})

    def resolve(self, files, path, **_):
        if path not in files:
            return self.reply(404)
        return self.send_file(files[path], self.next_fault())


@lru_cache(8)  # every range of a large file asks
def _sha256(data):
    return hashlib.sha256(data).hexdigest()
