"""Reading checkpoints in Pyodide, from Blobs and over fetch."""

import json
import struct
import time

import gguf
import numpy as np
import pytest

from tests.checkpoint.compare import canonical
from tests.formats import large_files, writers
from tests.sources.server import serving
from tests.support.hub import request_budget, running_hub
from tests.support.weights import random_weights, save_pth

DATA = np.random.default_rng(0).bytes(300_000)
WEIGHTS = random_weights("7", width=32, vocab=50)

READ = """
    from rwkv_web.errors import FileError
    from rwkv_web.sources import open_sources
    try:
        (source,) = await open_sources(url)
        result = [source.name, source.size]
        result += [bytes(await source.read(at, 70_000)).hex() for at in (5, 230_000)]
    except FileError as error:
        result = str(error)
    result
"""
SLICES = [DATA[at : at + 70_000].hex() for at in (5, 230_000)]


@pytest.fixture
def server():
    """Another origin than the page's."""
    with serving() as server:
        yield server


@pytest.mark.parametrize("form", ["url", "URL", "File", "Blob", "ArrayBuffer"])
def test_every_container_opens_from_every_kind_of_source(python, site, tmp_path, form):
    shards = tmp_path / "shards"
    shards.mkdir()
    writers.save_shards(writers.as_fla(WEIGHTS), shards)
    models = [
        [save_pth(WEIGHTS, tmp_path / "model.pth")],
        [writers.save_gguf(WEIGHTS, tmp_path / "model.gguf")],
        [writers.save_rwkvcpp(WEIGHTS, tmp_path / "model.bin")],
        [writers.save_rwkv7c(WEIGHTS, tmp_path / "export.bin")],
        list(shards.iterdir()),
    ]
    code = """
        import js
        from rwkv_web.checkpoint import open_checkpoint

        async def given(url):
            blob = await (await js.fetch(url)).blob()
            return {
                "url": url,
                "URL": js.URL.new(url),
                "File": js.File.new(js.Array.of(blob), url.rpartition("/")[2]),
                "Blob": blob,
                "ArrayBuffer": await blob.arrayBuffer(),
            }[form]

        results = []
        for urls in models:
            checkpoint = await open_checkpoint(js.Array.of(*[await given(url) for url in urls]))
            results.append({name: await checkpoint.tensors[name].floats() for name in names})
            checkpoint.close()
        results
    """
    names = ["blocks.1.att.w1", "blocks.1.att.x_g", "head.weight"]
    urls = [[site.publish(path) for path in paths] for paths in models]
    expected = {name: canonical(WEIGHTS)[name].tolist() for name in names}
    assert python(code, models=urls, form=form, names=names) == [expected] * len(models)


def test_blocks_decode_as_in_the_gguf_package(python):
    raw = np.random.default_rng(0).integers(0, 256, (2, 210), np.uint8)
    raw[:, 209] = 0x30  # a finite scale
    code = """
        import numpy as np
        from rwkv_web.formats.dtypes import Q6_K
        Q6_K.decode(np.array(raw, np.uint8))
    """
    expected = gguf.quants.dequantize(raw, gguf.GGMLQuantizationType.Q6_K)
    assert python(code, raw=raw) == expected.tolist()


def test_another_origin_gets_plain_ranges_and_no_referrer(python, server):
    result = python(READ, url=server.publish("model.st", DATA))
    assert result == ["model.st", len(DATA), *SLICES]
    for method, _, headers in server.requests:
        assert (method, headers["Referer"]) == ("GET", None)
        assert headers["Range"].startswith("bytes=")


def test_an_origin_that_hides_content_range_is_still_read_by_range(python, server):
    del server.headers["Access-Control-Expose-Headers"]
    result = python(READ, url=server.publish("model.st", DATA))
    assert result == ["model.st", len(DATA), *SLICES]
    assert server.sent < len(DATA)


def test_without_ranges_one_download_is_kept_as_a_blob(python, server):
    server.ranges, server.script = False, ["drop"]
    result = python(READ, url=server.publish("model.st", DATA))
    assert result == ["model.st", len(DATA), *SLICES]
    assert len(server.requests) == 2


def test_another_pyodide_page_reads_with_the_library_in_the_wheel(python, server):
    """Only our own worker has the module `rwkv_web_downloads`."""
    python("""
        import sys, rwkv_web_downloads
        sys.lent = rwkv_web_downloads
        sys.modules["rwkv_web_downloads"] = None
    """)
    try:
        server.script = [503]
        assert python(READ, url=server.publish("model.st", DATA)) == [
            "model.st",
            len(DATA),
            *SLICES,
        ]
        assert "answered 404" in python(READ, url=server.url + "lost.st")
    finally:
        python("import sys; sys.modules['rwkv_web_downloads'] = sys.lent")


def test_failed_requests_name_their_cause(python, server):
    assert "answered 404" in python(READ, url=server.url + "lost.st")
    server.headers = {}
    assert "CORS" in python(READ, url=server.publish("model.st", DATA))


@pytest.mark.full
def test_a_load_from_a_busy_hub_keeps_to_its_budget_of_requests(python, tmp_path):
    weights = random_weights("7", layers=12, width=256, vocab=8192)
    data = save_pth(weights, tmp_path / "model.pth").read_bytes()
    code = """
        import js, rwkv_web
        results = []
        for model in (url, await (await js.fetch(copy)).blob()):
            async with await rwkv_web.load(model, backend="cpu") as engine:
                results.append(await engine.logits([3, 1, 4]))
        results
    """
    python("import rwkv_web.engine")
    with running_hub() as hub, serving() as other:
        hub.publish("owner/repo", {"model.pth": data})
        url = f"{hub.url}/owner/repo/resolve/main/model.pth"
        hub.busy_until = time.monotonic() + 2
        first, second = python(code, url=url, copy=other.publish("copy", data))
    assert first == second
    assert len(hub.requests) <= request_budget(len(data))
    assert hub.refused == [429]


def test_a_range_answered_with_200_is_a_range(python):
    with running_hub() as hub:
        hub.publish_on_modelscope("owner/repo", {"model.st": DATA})
        result = python(READ, url=f"{hub.modelscope_url}/models/owner/repo/resolve/master/model.st")
    assert result == ["model.st", len(DATA), *SLICES]
    assert hub.sent < len(DATA)


READ_LARGE = """
    import js
    from rwkv_web.formats import open_container
    from rwkv_web.sources import open_sources

    if isinstance(what, list):  # runs of zeros and of bytes; the zeros share one small Blob
        zeros = js.Blob.new(js.Array.of(js.Uint8Array.new(1 << 24)))
        parts = []
        for part in what:
            if isinstance(part, int):
                parts += [zeros] * (part >> 24) + [zeros.slice(0, part % (1 << 24))]
            else:
                parts.append(js.Uint8Array.new(js.JSON.parse(str(part))))
        what = js.Blob.new(js.Array.of(*parts))
    tensors = (await open_container(await open_sources(what))).tensors
    marks = [(await tensors["huge"].floats(row, row + 1))[0, 0].item() for row in rows]
    [marks, await tensors["last"].floats()]
"""


@pytest.mark.parametrize("save", large_files.WRITERS)
def test_tensors_past_4_gib_from_a_url(python, site, tmp_path, save):
    path, rows = tmp_path / "large", list(large_files.MARKED_ROWS)
    with path.open("wb") as file:
        save(file)
    result = python(READ_LARGE, what=site.publish(path), rows=rows)
    path.unlink()
    assert result == [rows, large_files.LAST.tolist()]


def test_a_tensor_past_4_gib_in_a_blob(python):
    size, last = large_files.HUGE_BYTES, large_files.LAST
    header = json.dumps(large_files.SAFETENSORS_HEADER).encode()
    parts = [list(struct.pack("<Q", len(header)) + header), size, list(last.tobytes())]
    assert python(READ_LARGE, what=parts, rows=[]) == [[], last.tolist()]
