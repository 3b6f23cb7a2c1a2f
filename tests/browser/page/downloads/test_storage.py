"""Downloads and picked files when the browser's storage is small or full."""

import pytest
from playwright.sync_api import expect

from tests.browser.page.downloads.helpers import SEEDS, expect_whole, start
from tests.support.hub import Fault
from tests.support.library import (
    file_of,
    sha256,
    speller,
)


def test_a_file_larger_than_chromes_highest_estimate_is_tried(models, site, data):
    # A record that an earlier visit left, when this address held 12 GB.
    files = [{"name": "huge.st", "url": site.publish(data, "huge.st"), "bytes": 12 * 10**9}]
    item = {"id": "huge", "kind": "model", "name": "huge.st", "files": files, "folder": "huge"}
    models.show()
    models.page.evaluate(
        """async (item) => {
          navigator.storage.estimate = async () => ({ usage: 7, quota: 7 + 10 * 2 ** 30 });
          const done = (job) => new Promise((ok) => (job.onsuccess = () => ok(job.result)));
          const database = await done(indexedDB.open("rwkv-web-library"));
          await done(database.transaction("items", "readwrite").objectStore("items").put(item));
          new BroadcastChannel("rwkv-web-library").postMessage("changed");
        }""",
        item | {"version": 1, "added": 0, "complete": False},
    )
    models.button("Resume", models.row("huge.st")).click()
    expect_whole(models, "huge.st", data)


def test_full_storage_says_what_to_do_and_a_picked_file_still_runs(models, hub, site):
    data = file_of(speller(next(SEEDS), width=256))
    devtools = models.page.context.new_cdp_session(models.page)
    origin = site.origin.rstrip("/")

    def leave_room(size):
        used = devtools.send("Storage.getUsageAndQuota", {"origin": origin})["usage"]
        devtools.send(
            "Storage.overrideQuotaForOrigin", {"origin": origin, "quotaSize": used + size}
        )

    # Chrome's estimate may promise room that is not there.
    models.page.evaluate("navigator.storage.estimate = async () => ({ usage: 0, quota: 1e10 })")
    leave_room(len(data) // 2)
    start(models, hub, "large.st", data)
    expect(models.row("large.st").get_by_role("alert")).to_contain_text("storage is full. Delete")
    hub.faults.append(Fault(corrupt=True))
    models.button("Run without storing").click()
    expect(models.dialog.get_by_role("alert")).to_contain_text("SHA-256")
    models.answer("OK")
    models.button("Run without storing").click()
    models.expect_in_use("large.st")

    models.pick({"picked.st": data})
    models.answer("Load")
    models.expect_in_use("picked.st")
    expect(models.page.get_by_text("picked.st runs, but")).to_contain_text("storage is full")
    expect(models.library).not_to_contain_text("picked.st")

    leave_room(100 * len(data))
    models.button("Resume", models.row("large.st")).click()
    models.expect_stored("large.st")
    assert sha256(data) in models.stored_hashes()


# Goes before the download worker's code. WebKit's `stream()` would read the whole file ahead.
ONLY_SLICES = """{
  const { arrayBuffer } = Blob.prototype;
  Blob.prototype.stream = Blob.prototype.bytes = undefined;
  Blob.prototype.arrayBuffer = function () {
    return this.size > 8 << 20 ? Promise.reject(new RangeError()) : arrayBuffer.call(this);
  };
}"""


@pytest.mark.full
def test_a_picked_file_is_copied_in_slices(models, site):
    data = file_of(speller(layers=7, width=256))
    assert len(data) > 8 << 20
    code = ONLY_SLICES + (site.folder / "download-worker.js").read_text(encoding="utf-8")
    served = []

    def serve(route):
        served.append(route.fulfill(body=code, content_type="text/javascript"))

    with models.page.context.route("**/download-worker.js", serve):
        models.pick({"sliced.st": data})
        models.answer("Load")
        models.expect_stored("sliced.st")
    assert served and sha256(data) in models.stored_hashes()
