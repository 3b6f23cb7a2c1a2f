"""`rwkv-web serve` without the API, and its static server."""

import json
import socket
import sys
from functools import partial
from urllib.parse import urlsplit

import pytest

from rwkv_web.cli.static_site.server import find_in
from tests.support.browser import serving
from tests.support.commands import fetch, running_server

DATA = bytes(range(100))
# The command with two files for its site. Looking up this computer's name can take 35 s on macOS.
COMMAND = """
import pathlib, socket, sys
from rwkv_web.cli import main
from rwkv_web.cli.static_site import contents
contents.SITE = pathlib.Path(sys.argv[1])
socket.getfqdn = socket.gethostbyaddr = None
sys.exit(main(["serve", *sys.argv[2:]]))
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    (root / "secret.txt").write_text("secret")
    folder = root / "site"
    folder.mkdir()
    for name in ("index.html", "a b.pth", "runtime.wasm", "runtime.mjs"):
        (folder / name).write_bytes(DATA)
    (folder / "empty").touch()
    with serving(partial(find_in, folder), isolated=True) as url:
        yield url


@pytest.mark.parametrize(
    ("name", "content_type"),
    [
        ("?backend=cpu", "text/html"),
        ("runtime.wasm", "application/wasm"),
        ("runtime.mjs", "text/javascript"),
        ("a%20b.pth", "application/octet-stream"),
    ],
)
def test_files_have_the_types_that_browsers_demand(server, name, content_type):
    response = fetch(server, name)
    assert (response.status, response.body) == (200, DATA)
    assert response.headers.get_content_type() == content_type


@pytest.mark.parametrize(
    ("asked", "status", "content_range", "body"),
    [
        ("bytes=0-0", 206, "bytes 0-0/100", DATA[:1]),
        ("bytes=10-19", 206, "bytes 10-19/100", DATA[10:20]),
        ("bytes=90-", 206, "bytes 90-99/100", DATA[90:]),
        ("bytes=90-5000", 206, "bytes 90-99/100", DATA[90:]),
        ("bytes=-5", 206, "bytes 95-99/100", DATA[95:]),
        ("bytes=-500", 206, "bytes 0-99/100", DATA),
        ("bytes=100-", 416, "bytes */100", b""),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_ranges(server, asked, status, content_range, body):
    response = fetch(server, "a%20b.pth", Range=asked)
    assert (response.status, response.headers["Content-Range"]) == (status, content_range)
    assert response.body == body


@pytest.mark.parametrize("name", ["", "runtime.mjs"])
def test_pages_and_their_workers_are_isolated(server, name):
    headers = fetch(server, name).headers
    assert headers["Cross-Origin-Opener-Policy"] == "same-origin"
    assert headers["Cross-Origin-Embedder-Policy"] == "require-corp"


def test_head_and_empty_files_have_no_body(server):
    head = fetch(server, "runtime.wasm", "HEAD")
    assert (head.headers["Content-Length"], head.body) == ("100", b"")
    assert fetch(server, "empty").body == b""


def test_a_cached_copy_is_validated(server):
    etag = fetch(server).headers["ETag"]
    assert fetch(server, If_None_Match=etag).status == 304
    assert fetch(server, Range="bytes=0-0", If_Range=etag).status == 206
    assert fetch(server, Range="bytes=0-0", If_Range='"older"').status == 200


@pytest.mark.parametrize(
    "name", ["missing", "../secret.txt", "%2e%2e%2fsecret.txt", "%00", "x" * 300]
)
def test_nothing_outside_the_site_is_served(server, name):
    assert fetch(server, name).status == 404


def test_only_loopback_names_are_answered(server):
    assert fetch(server, Host="localhost:1").status == 200
    assert fetch(server, Host="elsewhere.invalid").status == 403


def test_ctrl_c_does_not_wait_for_a_stalled_download(packaged_site):
    (packaged_site / "pyodide/runtime.wasm").write_bytes(bytes(32 << 20))
    command = [sys.executable, "-c", COMMAND, packaged_site, "--title", "Mine"]
    with socket.socket() as stalled, running_server(*command) as url:
        assert json.loads(fetch(url, "site.json").body)["title"] == "Mine"
        stalled.connect(("127.0.0.1", urlsplit(url).port))
        stalled.sendall(b"GET /pyodide/runtime.wasm HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert stalled.recv(12) == b"HTTP/1.1 200"


@pytest.mark.usefixtures("packaged_site")
def test_a_port_in_use_is_named(rwkv_web, server):
    port = urlsplit(server).port
    outcome = rwkv_web("serve", "--port", port)
    assert outcome.code == 1
    assert f"Port {port} is in use" in outcome.err
