"""A site's published files, as a returning visitor's library follows them."""

import pytest
from playwright.sync_api import expect

from tests.support.chat import chat_context
from tests.support.hub import Fault, running_hub
from tests.support.library import Models, file_of, native_reply, sha256, speller

MODEL, NEWER = file_of(speller()), file_of(speller(1))

# Resolves once the library holds one item, which is complete and has this recorded hash.
ONLY_RECORD = """async (sha256) => {
  const done = (job) => new Promise((ok) => (job.onsuccess = () => ok(job.result)));
  for (let tries = 0; tries < 900; tries++) {
    await new Promise((go) => setTimeout(go, 100));
    if (!(await indexedDB.databases()).some(({ name }) => name === "rwkv-web-library")) continue;
    const database = await done(indexedDB.open("rwkv-web-library"));
    const records = await done(database.transaction("items").objectStore("items").getAll());
    database.close();
    const [first] = records;
    const isAlone = records.length === 1 && first.complete;
    if (isAlone && (first.files[0].sha256 ?? null) === sha256) return;
  }
  throw new Error("The library never came to hold that file alone.");
}"""


class Publisher:
    """Serves site.json to one browser profile, and the site's model from the test server."""

    def __init__(self, context, site, hub):
        self.context, self.site, self.hub = context, site, hub
        self.config = {}
        context.route("**/site.json", lambda route: route.fulfill(json=self.config))

    def publish(self, data, with_hash, name="model.st"):
        """Version 0.1.0 wrote no hashes, and none is written for a model given by its URL."""
        url = self.hub.plain_url(name, data)
        self.config = {"version": 1, "model": [url]}
        if with_hash:
            self.config["files"] = {url: {"bytes": len(data), "sha256": sha256(data)}}

    def visit_without_python(self, expected_hash):
        """The files are fetched while Python starts, so they arrive though it never does."""
        page = self.context.new_page()
        idle = {"body": "", "content_type": "text/javascript"}
        page.route("**/rwkv-web-worker.js", lambda route: route.fulfill(**idle))
        page.goto(self.site.url)
        page.evaluate(ONLY_RECORD, expected_hash)
        hashes = Models(page).stored_hashes()
        page.close()
        return hashes


@pytest.fixture
def publisher(cpu_browser, site):
    with running_hub() as hub, chat_context(cpu_browser) as context:
        yield Publisher(context, site, hub)


@pytest.mark.parametrize(
    ("with_hash", "name"),
    [
        (True, "model.st"),
        (False, "renamed.st"),
        pytest.param(True, "renamed.st", marks=pytest.mark.full),
        pytest.param(False, "model.st", marks=pytest.mark.full),
    ],
)
def test_a_sites_model_stays_until_the_next_is_whole(publisher, site, with_hash, name):
    hub = publisher.hub
    publisher.publish(MODEL, with_hash)
    publisher.visit_without_python(sha256(MODEL) if with_hash else None)
    assert hub.sent == len(MODEL)  # once

    publisher.publish(NEWER, with_hash, name)
    hub.plain_url(name, NEWER[: len(NEWER) // 2])  # the upload is half done
    models = Models(publisher.context.new_page()).visit(site.url)
    expect(models.alert).to_contain_text("the earlier one is in use")
    models.expect_reply(native_reply(MODEL))

    # Each fault lasts for all of a download's tries, however much of the file a try has read.
    hub.plain_url(name, NEWER)
    faults = {"503": [Fault(status=503)] * 9}
    if with_hash:
        faults["SHA-256"] = [Fault(corrupt=True)] * 9
    elif name == "model.st":
        faults["503"].insert(0, Fault())  # the request that finds the file changed
    for cause, lasting in faults.items():
        hub.faults[:] = lasting
        models.button("Try again", models.alert).click()
        expect(models.alert).to_contain_text(cause)
        models.wait_until_ready()
        assert sha256(MODEL) in models.stored_hashes()

    hub.faults.clear()
    models.button("Try again", models.alert).click()
    expect(models.alert).to_have_count(0)
    models.expect_in_use(name)
    assert models.stored_hashes() == [sha256(NEWER)]
    models.expect_reply(native_reply(NEWER))


def test_a_copy_with_no_recorded_hash_is_hashed_and_not_fetched_again(publisher):
    publisher.publish(MODEL, with_hash=False)
    publisher.visit_without_python(None)
    publisher.hub.sent = 0
    publisher.publish(MODEL, with_hash=True)
    assert publisher.visit_without_python(sha256(MODEL)) == [sha256(MODEL)]
    assert publisher.hub.sent == 0

    publisher.publish(NEWER, with_hash=True)  # the same name and size
    assert publisher.visit_without_python(sha256(NEWER)) == [sha256(NEWER)]
