"""The download cache of an embedded engine."""

import pytest

from tests.formats import writers
from tests.support.browser import Script
from tests.support.hub import Fault, running_hub
from tests.support.hub_releases import REPOSITORY, small_release
from tests.support.library import Models, file_of, native_reply, speller

MODEL, OTHER = (file_of(speller(seed, width=256, layers=3)) for seed in range(2))

ASK = """
try {
  await engine.load({ backend: "cpu", ...options });
} catch (error) {
  return error.message;
}
const request = { messages: [{ role: "user", content: "Hello" }], seed: 1, max_tokens: 16 };
Object.assign(request, extra);
return (await engine.chat.completions.create(request)).choices[0].message.content;"""


@pytest.fixture
def hub():
    with running_hub() as hub:
        yield hub


@pytest.fixture
def script(cpu_client):
    cpu_client("await engine.unload(); await deleteDownloads()")
    return cpu_client


def ask(script, model, **options):
    return script(ASK, options={"model": model, **options}, extra={})


def visit(page, site):
    script = Script(page, site)
    script("globalThis.engine = await startEngine()")
    return script


def test_a_second_visit_downloads_nothing_and_needs_no_server(script, site, hub, tmp_path):
    writers.save_shards(speller(layers=3), tmp_path)
    hub.publish("owner/repo", {path.name: path.read_bytes() for path in tmp_path.iterdir()})
    shards = f"{hub.url}/owner/repo/resolve/main/model.safetensors.index.json"
    model = hub.plain_url("model.st", MODEL)
    done = script(
        """const done = [];
        const onProgress = (step) => step.stage === "download" && done.push(step.done / step.total);
        await engine.load({ model, onProgress });
        return done;""",
        model=model,
    )
    assert done == sorted(done) and done[-1] == 1
    replies = [native_reply(MODEL), ask(script, shards)]

    hub.sent = 0
    second = visit(script.page, site)  # the tab is loaded anew
    assert ([ask(second, model), ask(second, shards)], hub.sent) == (replies, 0)
    hub.blocked = hub.cdn_blocked = True
    assert [ask(second, model), ask(second, shards)] == replies
    assert "Cannot fetch" in ask(second, model, cache=False)


def test_a_changed_file_is_noticed_and_copies_are_listed_and_deleted(script, hub):
    for data in (MODEL, OTHER):
        url = hub.plain_url("model.st", data)
        assert ask(script, url) == native_reply(data)
    small = hub.plain_url("small.st", file_of(speller()))
    ask(script, small, cache=False)
    listed = {"source": url, "name": "model.st", "bytes": len(OTHER), "complete": True}
    assert script("return listDownloads()") == [listed]

    ask(script, f"{small}?token=secret")
    refusal = script("return deleteDownloads({ source: undefined }).catch((e) => e.code)")
    assert (refusal, script("return deleteDownloads({ source })", source=url)) == (
        "option",
        [listed],
    )
    assert [file["source"] for file in script("return deleteDownloads()")] == [small]
    assert Models(script.page).stored_hashes() == []


def test_a_copy_stays_until_its_successor_is_whole(script, hub):
    url = hub.plain_url("model.st", MODEL)
    ask(script, url)
    assert "cut off" in ask(script, hub.plain_url("model.st", OTHER[: len(OTHER) // 2]))
    hub.plain_url("model.st", OTHER)
    hub.faults += [Fault(), *[Fault(status=404)] * 3]  # the copy is checked, and the download fails
    failure = script("return engine.load({ model }).catch((e) => [e.reason, e.details])", model=url)
    assert (failure[0], failure[1]["file"]) == ("not-found", "model.st")
    hub.cdn_blocked = True
    assert ask(script, url) == native_reply(MODEL)


def test_a_link_to_one_of_rwkvs_own_releases_opens_and_is_cached(script, hub):
    release = small_release()
    hub.publish(REPOSITORY, release.files)
    request = {"temperature": 0, "max_tokens": 16}
    options = {"model": f"{hub.url}/{REPOSITORY}"}
    assert script(ASK, options=options, extra=request) == release.reply(**request)
    hub.blocked = True
    assert script(ASK, options=options, extra=request) == release.reply(**request)


def test_an_aborted_download_goes_on_and_later_calls_wait_for_it(script, hub):
    url = hub.plain_url("model.st", MODEL)
    hub.faults += [Fault(hold_at=0.5), Fault(drop_at=0.75)]
    outcome = script(
        """const stop = new AbortController();
        const onProgress = ({ done, total }) => done * 2 >= total - 1 && stop.abort();
        return engine.load({ model, onProgress, signal: stop.signal }).catch((e) => e.name);""",
        model=url,
    )
    assert outcome == "AbortError"
    (kept,) = script("return listDownloads()")
    assert (kept["bytes"], kept["complete"]) == (len(MODEL) // 2, False)
    later = "const loading = engine.load({ model }); return (await engine.logits([1])).length"
    assert script(later, model=url) == 256
    assert hub.starts[:2] == [0, len(MODEL) // 2] and len(hub.starts) == 3
    assert ask(script, url) == native_reply(MODEL)


def test_a_file_that_fails_its_hubs_hash_or_is_no_model_is_not_kept(script, hub):
    hub.publish_on_modelscope("owner/repo", {"model.st": MODEL})
    url = f"{hub.modelscope_url}/models/owner/repo/resolve/master/model.st"
    hub.faults.append(Fault(corrupt=True))
    assert "SHA-256" in ask(script, url)
    assert "HTML" in ask(script, hub.plain_url("page.st", b"<!doctype html><html></html>"))
    assert script("return listDownloads()") == []
    assert ask(script, url) == native_reply(MODEL)


def test_a_page_whose_storage_is_full_still_runs_and_checks_hashes(script, site, hub):
    session = script.page.context.new_cdp_session(script.page)
    origin = {"origin": site.origin.rstrip("/")}
    session.send("Storage.overrideQuotaForOrigin", {**origin, "quotaSize": 1 << 20})
    try:
        assert ask(script, hub.plain_url("model.st", MODEL)) == native_reply(MODEL)
        assert script("return listDownloads()") == []

        hub.publish_on_modelscope("owner/repo", {"model.st": MODEL})
        hub.faults += [Fault(corrupt=True)] * 2
        url = f"{hub.modelscope_url}/models/owner/repo/resolve/master/model.st"
        assert "SHA-256" in ask(script, url)
    finally:
        session.send("Storage.overrideQuotaForOrigin", origin)


@pytest.mark.full
def test_a_page_that_is_refused_storage_still_runs(cpu_page, site, hub):
    script = visit(cpu_page, site)
    cpu_page.workers[0].evaluate("""() => {
        const refusal = new DOMException("", "SecurityError");
        navigator.storage.getDirectory = () => Promise.reject(refusal);
    }""")
    assert ask(script, hub.plain_url("model.st", MODEL)) == native_reply(MODEL)
    assert script("return listDownloads()") == []
