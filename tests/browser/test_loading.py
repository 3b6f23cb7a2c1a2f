"""What makes a load quick in a browser: the early download, and direct reads of stored files."""

import pytest

from tests.support.hub import Fault, running_hub
from tests.support.library import Models, file_of, native_reply, speller

MODEL = file_of(speller(0, width=256, layers=3))

REPLY = """async (engine) => {
  const request = { messages: [{ role: "user", content: "Hello" }], seed: 1, max_tokens: 16 };
  return (await engine.chat.completions.create(request)).choices[0].message.content;
}"""


@pytest.fixture
def hub():
    with running_hub() as hub:
        yield hub


@pytest.fixture
def script(cpu_client):
    cpu_client("await engine.unload(); await deleteDownloads()")
    return cpu_client


def test_create_engine_downloads_before_python_asks_and_python_joins_in(script, hub):
    held = Fault(hold_at=0.5)
    hub.faults.append(held)
    script(
        """globalThis.events = [];
        const onProgress = (progress) => events.push(progress);
        globalThis.creating = createEngine({ model, backend: "cpu", onProgress });""",
        model=hub.plain_url("model.st", MODEL),
    )
    script.page.wait_for_function("events.some(({ stage }) => stage === 'download')")
    held.release.set()
    reply, events = script(
        f"""const second = await creating;
        const reply = await ({REPLY})(second);
        await second.dispose();
        return [reply, events];"""
    )
    assert reply == native_reply(MODEL)
    assert hub.starts == [0]
    # Python's own download would begin with 0.
    done = [event["done"] for event in events if event["stage"] == "download"]
    assert (done[0] > 0, done == sorted(done), done[-1]) == (True, True, len(MODEL))
    stages = [event["stage"] for event in events]
    assert stages == sorted(stages, key=["python", "download", "weights"].index)


@pytest.mark.full
def test_an_early_download_is_paused_by_an_abort_and_deleted_by_a_refusal(script, hub):
    hub.faults.append(Fault(hold_at=0.5))
    outcome = script(
        """const stop = new AbortController();
        const creating = createEngine({ model, signal: stop.signal }).catch((e) => e.name);
        while ((await listDownloads())[0]?.bytes !== half) {
          await new Promise((resolve) => setTimeout(resolve, 20));
        }
        stop.abort();
        return [await creating, (await navigator.locks.query()).held, await listDownloads()];""",
        model=hub.plain_url("model.st", MODEL),
        half=len(MODEL) // 2,
    )
    assert outcome[:2] == ["AbortError", []]
    assert [copy["complete"] for copy in outcome[2]] == [False]

    script("await deleteDownloads()")
    hub.starts.clear()
    refusal = script(
        "return createEngine({ model }).catch((e) => e.reason)",
        model=hub.plain_url("other.st", MODEL[: len(MODEL) // 2]),
    )
    assert (refusal, hub.starts) == ("cut-off", [0])
    assert script("return listDownloads()") == []
    assert Models(script.page).stored_hashes() == []


def test_a_stored_file_is_read_directly_and_is_free_again_after_any_load(script, hub):
    url = hub.plain_url("model.st", MODEL)
    script("await engine.load({ model, backend: 'cpu' })", model=url)
    worker = next(each for each in script.page.workers if "rwkv-web-worker" in each.url)
    worker.evaluate(
        """() => {
          const { read } = FileSystemSyncAccessHandle.prototype;
          globalThis.directBytes = 0;
          FileSystemSyncAccessHandle.prototype.read = function (buffer, options) {
            directBytes += buffer.length;
            return read.call(this, buffer, options);
          };
        }"""
    )
    # The page gives the engine a stored file in this way.
    reply = script(
        f"""const {{ file }} = await (await import(`${{site}}rwkv-web-library.js`)).findCopy(url);
        await engine.load({{ model: file, backend: "cpu" }});
        return ({REPLY})(engine);""",
        url=url,
    )
    assert reply == native_reply(MODEL)
    assert worker.evaluate("directBytes") > 0.9 * len(MODEL)

    outcome = script(
        """const stop = new AbortController();
        const onProgress = ({ stage }) => stage === "weights" && stop.abort();
        const options = { model, backend: "cpu", onProgress, signal: stop.signal };
        const name = await engine.load(options).catch((e) => e.name);
        await engine.unload();
        return [name, (await deleteDownloads()).length];""",
        model=url,
    )
    assert outcome == ["AbortError", 1]
