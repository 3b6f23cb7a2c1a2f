"""Downloads from a stand-in for the hub. Most tests share one page, each with its own model."""

import itertools
import re
import time
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from tests.support.adapters import merged, random_pairs, save_peft
from tests.support.hub import Fault, running_hub
from tests.support.hub_releases import REPOSITORY, small_release
from tests.support.library import (
    CATALOGUE,
    Models,
    file_of,
    hub_setting,
    native_reply,
    sha256,
    speed_setting,
    speller,
)

SEEDS = itertools.count()


@pytest.fixture(scope="module")
def server():
    with running_hub() as hub:
        yield hub


@pytest.fixture
def hub(server):
    server.faults.clear()
    server.starts.clear()
    server.refused.clear()
    server.api_status, server.busy_until, server.blocked = None, 0, False
    return server


@pytest.fixture
def data():
    return file_of(speller(next(SEEDS)))


def new_context(browser, hub):
    context = browser.new_context(service_workers="block", reduced_motion="reduce")
    context.set_default_timeout(90_000)
    context.add_init_script(hub_setting(hub) + speed_setting())
    return context


@pytest.fixture(scope="module")
def shared(cpu_browser, site, server):
    with new_context(cpu_browser, server) as context:
        yield Models(context.new_page()).visit(site.url)


@pytest.fixture
def models(shared):
    yield shared
    shared.page.keyboard.press("Escape")


def start(models, hub, name, data, *faults):
    hub.publish(f"owner/{name}", {name: data, "README.md": b"A model."})
    models.look_up(f"owner/{name}")
    expect(models.button("Download and load")).to_be_visible()
    hub.faults += faults
    models.answer("Download and load")


def expect_whole(models, name, data):
    models.expect_in_use(name)
    assert sha256(data) in models.stored_hashes()


def test_first_visit_offers_a_model_and_a_closed_tab_resumes_it(cpu_browser, site, data):
    entry = CATALOGUE["g1-0.1b-q8"]
    name = "RWKV-7 G1 0.1B (Q8_0)"
    with running_hub() as hub, new_context(cpu_browser, hub) as context:
        commit = hub.publish(entry["repo"], {entry["path"]: data})
        hub.faults += [Fault(hold_at=0.5)]
        origins = set()
        context.on("request", lambda request: origins.add(request.url.split("/")[2]))
        first = Models(context.new_page()).visit(site.url)
        expect(first.button("Download 212 MB")).to_be_visible()
        first.expect_accessible()
        assert origins == {site.url.split("/")[2]}
        assert hub.requests == []

        first.button("Download 212 MB").click()
        expect(first.row(name)).to_contain_text(re.compile(r"1\d\d\skB of \d+\skB.*/s.*left"))
        first.expect_accessible()
        first.page.close()

        # The hub moves on meanwhile, and the download must stay with its commit.
        hub.publish(entry["repo"], {entry["path"]: data[::-1]})
        asked = len(hub.requests)
        second = Models(context.new_page()).visit(site.url)
        expect(second.row(name)).to_contain_text("Paused")
        assert len(hub.requests) == asked
        second.button("Resume").click()
        expect_whole(second, name, data)
        assert hub.starts == [0, len(data) // 2]
        assert f"/resolve/{commit}/" in hub.requests[asked][1]
        assert not any(m == "OPTIONS" or "Referer" in sent for m, _, sent in hub.requests)
        second.expect_reply(native_reply(data))


def test_two_drops_are_resumed_inside_the_file(models, hub, data):
    drops = [Fault(hold_at=0.5, drop_at=0.5), Fault(hold_at=0.75, drop_at=0.75)]
    start(models, hub, "dropped.st", data, *drops)
    for drop in drops:  # A browser discards what is unread when a connection fails.
        arrived = str(int(len(data) * drop.drop_at))
        expect(models.row("dropped.st").get_by_role("progressbar")).to_have_attribute(
            "value", arrived
        )
        drop.release.set()
    expect_whole(models, "dropped.st", data)
    assert hub.starts == [0, len(data) // 2, len(data) * 3 // 4]


def pause_at_half(models, name, data):
    row = models.row(name)
    expect(row.get_by_role("progressbar")).to_have_attribute("value", str(len(data) // 2))
    models.button("Pause", row).click()
    expect(row).to_contain_text("Paused")
    return row


@pytest.mark.full
def test_a_server_that_ignores_range_starts_again(models, hub, data):
    start(models, hub, "whole.st", data, Fault(hold_at=0.5), Fault(ignore_range=True))
    models.button("Resume", pause_at_half(models, "whole.st", data)).click()
    expect_whole(models, "whole.st", data)
    assert hub.starts == [0, len(data) // 2]


@pytest.mark.full
def test_a_web_page_in_place_of_the_file_is_never_kept(models, hub, data):
    start(models, hub, "portal.st", data, Fault(hold_at=0.5), *[Fault(html=True)] * 4)
    row = pause_at_half(models, "portal.st", data)
    models.button("Resume", row).click()
    expect(row.get_by_role("alert")).to_contain_text("a web page in place of portal.st")
    assert sha256(data[: len(data) // 2]) in models.stored_hashes()
    models.button("Resume", row).click()  # One more page, which is passed over without a word.
    expect_whole(models, "portal.st", data)
    assert set(hub.starts[1:]) == {len(data) // 2}


def test_a_wrong_hash_is_named_and_thrown_away(models, hub, data):
    before = models.stored_hashes()
    start(models, hub, "damaged.st", data, Fault(corrupt=True))
    expect(models.row("damaged.st").get_by_role("alert")).to_contain_text("SHA-256")
    assert sorted(models.stored_hashes()) == sorted(before)
    models.button("Resume", models.row("damaged.st")).click()
    expect_whole(models, "damaged.st", data)


def test_a_file_that_goes_in_mid_download_leads_to_the_repository(models, hub, data):
    start(models, hub, "old.st", data, Fault(hold_at=0.5))
    row = pause_at_half(models, "old.st", data)
    hub.publish("owner/old.st", {"new.st": data, "newer.st": data}, keep_history=False)
    models.button("Resume", row).click()
    expect(row.get_by_role("alert")).to_contain_text("does not have old.st (404)")
    models.button("See what the repository holds now").click()
    expect(models.dialog.get_by_role("listitem")).to_contain_text(["new.st", "newer.st"])
    assert sha256(data[: len(data) // 2]) not in models.stored_hashes()


def test_a_catalogue_file_that_has_gone_leads_to_the_repository(models, hub, data):
    entry = CATALOGUE["g1-1.5b"]  # Its commit has gone too.
    files = {f"rwkv7-{number}.pth": data for number in range(10)}
    hub.publish(entry["repo"], {**files, "README.md": b""})
    models.show()
    models.page.get_by_text("Original, unquantised checkpoints").click()
    models.button("Download RWKV-7 G1 1.5B (BF16)").click()
    expect(models.dialog).to_contain_text(f"{entry['path']} is no longer there")
    expect(models.dialog.get_by_role("listitem")).to_have_count(10)
    models.expect_accessible()
    models.dialog.get_by_label("Filter").fill("7-9")
    models.dialog.get_by_role("listitem").get_by_role("button").click()
    models.answer("Download and load")
    expect_whole(models, "rwkv7-9.pth", data)


def test_links_of_every_kind_find_the_file(models, hub, data):
    """More spellings of them are in web/downloads/hubs/addresses.test.ts."""
    hub.publish("owner/links", {"a b/one.st": data, "two.st": data})
    hub.publish_on_modelscope("owner/links", {"a b/one.st": data})
    for link in [
        "  owner/links/a b/one.st ",
        "https://huggingface.co/owner/links/tree/main/a%20b/",
        f"{hub.modelscope_url}/models/owner/links/file/view/master/a%20b%2Fone.st?status=2",
    ]:
        models.look_up(link)
        expect(models.button("Download and load")).to_be_visible()
        expect(models.dialog.get_by_role("heading")).to_have_text("one.st")
        expect(models.dialog).to_contain_text("RWKV-7")
        models.answer("Cancel")
    assert hub.starts == []  # Headers alone were read.


@pytest.mark.full
def test_a_sharded_folder_comes_with_its_config(models, hub):
    weights = speller(next(SEEDS))
    halves = [dict(list(weights.items())[part::2]) for part in range(2)]
    wanted = {f"model-0000{n + 1}-of-00002.safetensors": file_of(halves[n]) for n in range(2)}
    wanted["config.json"] = b'{"num_hidden_layers": 2}'
    hub.publish("owner/sharded", {**wanted, "README.md": b"Not fetched."})
    before = models.stored_hashes()
    models.look_up("https://huggingface.co/owner/sharded")
    models.answer("Download and load")
    models.expect_in_use("sharded/model-00001-of-00002.safetensors")
    assert sorted(models.stored_hashes()) == sorted([*before, *map(sha256, wanted.values())])


@pytest.mark.full
def test_a_plain_url_that_changes_is_not_spliced(models, hub, data):
    models.look_up(hub.plain_url("plain.st", file_of(speller(next(SEEDS)))))
    expect(models.button("Download and load")).to_be_visible()
    hub.faults += [Fault(hold_at=0.5)]
    models.answer("Download and load")
    row = pause_at_half(models, "plain.st", data)
    hub.plain_url("plain.st", data)
    models.button("Resume", row).click()
    expect_whole(models, "plain.st", data)


def test_one_of_rwkvs_own_releases_comes_with_its_vocabulary(models, hub):
    release = small_release()
    hub.publish(REPOSITORY, release.files)
    models.look_up(f"https://huggingface.co/{REPOSITORY}")
    models.answer("Download and load")
    expect(models.current.get_by_role("heading")).to_contain_text("RWKV7-G1l-0.1B")
    expect(models.current.get_by_label("Quantisation")).to_be_enabled()
    stored = models.stored_hashes()
    for name, data in release.files.items():
        is_needed = name.endswith(".safetensors") or name in ("config.json", "tokenizer.json")
        assert (sha256(data) in stored) == is_needed, name
    expect(models.alert).to_have_count(0)  # Without its tokenizer.json it would ask for one.


def set_hub(models, address):
    field = models.page.get_by_label("Hub address")
    if not field.is_visible():
        models.page.get_by_text("Downloads come from").click()
    field.fill(address)
    field.press("Enter")


def test_an_update_replaces_its_copy_once_whole_and_keeps_its_name(models, hub, data):
    old = file_of(speller(next(SEEDS)))
    start(models, hub, "updated.st", old)
    expect_whole(models, "updated.st", old)
    models.choose_from_menu("updated.st", "Rename")
    models.dialog.get_by_label("Name").fill("Mine")
    models.answer("Apply")
    models.expect_stored("Mine")

    hub.publish("owner/updated.st", {"updated.st": data})
    models.look_up("owner/updated.st")
    expect(models.dialog).to_contain_text("It has changed since you downloaded it")
    hub.faults.append(Fault(corrupt=True))
    models.answer("Download and load")
    row = models.row("updated.st")
    expect(row.get_by_role("alert")).to_contain_text("arrived damaged")
    assert sha256(old) in models.stored_hashes()
    models.button("Resume", row).click()
    expect(row).to_have_count(0)
    expect(models.button("More about updated.st")).to_have_count(0)
    expect_whole(models, "Mine", data)
    models.expect_stored("Mine")


def test_an_update_of_a_folder_goes_on_from_another_hub(models, hub):
    def folder():
        tensors = list(speller(next(SEEDS)).items())
        first, second = file_of(dict(tensors[::2])), file_of(dict(tensors[1::2]))
        return {
            "config.json": b'{"num_hidden_layers": 2}',
            "model-00001-of-00002.safetensors": first,
            "model-00002-of-00002.safetensors": second,
        }

    name = "moving/model-00001-of-00002.safetensors"
    hub.publish("owner/moving", folder())
    models.look_up("owner/moving")
    models.answer("Download and load")
    models.expect_stored(name)
    models.expect_in_use(name)

    newer = folder()
    config, first, second = newer.values()
    hub.publish("owner/moving", newer)
    hub.publish_on_modelscope("owner/moving", dict(reversed(newer.items())))
    models.look_up("owner/moving")
    expect(models.button("Download and load")).to_be_visible()
    hub.faults += [Fault(), Fault(hold_at=0.5)]
    models.answer("Download and load")
    arrived = len(config) + len(first) + len(second) // 2
    expect(models.row(name).get_by_role("progressbar")).to_have_attribute("value", str(arrived))
    models.button("Pause", models.row(name)).click()
    hub.blocked = True
    hub.starts.clear()
    set_hub(models, hub.modelscope_url)
    try:
        models.button("Resume", models.row(name)).click()
        expect(models.row(name)).to_have_count(0)
        assert {sha256(first), sha256(second)} <= set(models.stored_hashes())
        assert hub.starts == [len(second) // 2]
    finally:
        set_hub(models, hub.url)


def test_an_adapters_config_that_changes_at_the_same_size_is_fetched_again(models, hub, tmp_path):
    weights = speller(next(SEEDS))
    start(models, hub, "adapted.st", file_of(weights))
    models.expect_in_use("adapted.st")
    pairs = random_pairs(weights)
    for alpha in (16, 64):
        folder = save_peft(tmp_path / str(alpha), pairs, {"lora_alpha": alpha, "r": 4})
        hub.publish("owner/peft", {path.name: path.read_bytes() for path in folder.iterdir()})
        hub.starts.clear()
        models.look_up("owner/peft")
        models.answer("Download and apply")
        expect(models.button(f"alpha {alpha}")).to_be_enabled()
    assert hub.starts == []  # The unchanged weights were copied from the old item.
    models.expect_reply(native_reply(file_of(merged(weights, pairs, 64), "f32")))


def test_a_link_to_share_has_no_query(models, hub, data):
    url = hub.plain_url("signed.st", data)
    models.look_up(f"{url}?token=secret")
    models.answer("Download and load")
    models.expect_in_use("signed.st")
    models.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    models.choose_from_menu("signed.st", "Copy a link to share")
    expect(models.page.get_by_text("The link has been copied.").last).to_be_visible()
    link = models.page.evaluate("navigator.clipboard.readText()")
    assert parse_qs(urlsplit(link).query) == {"model": [url]}


def test_each_refusal_names_its_cause(models, hub, data):
    hub.publish("owner/gated", {"model.st": data})
    hub.gated.add("owner/gated")
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"
    for text, cause in [
        ("<b>my model</b>", "“<b>my model</b>” is not a URL"),
        ("owner/nothing", "no public repository owner/nothing"),
        ("owner/gated", "sign-in"),
        (f"{hub.cdn_url}/absent.pth", "does not have absent.pth (404)"),
        (hub.plain_url("pointer.pth", pointer), "git-lfs pointer"),
    ]:
        models.look_up(text)
        expect(models.dialog.get_by_role("alert")).to_contain_text(cause)
        models.answer("OK")
    hub.api_status = 429
    models.look_up("owner/gated")
    expect(models.dialog.get_by_role("alert")).to_contain_text("too many requests")


def test_without_the_hubs_lists_the_catalogue_still_vouches_for_the_size(models, hub, data):
    entry = CATALOGUE["g1-1.5b-q6"]
    hub.publish(entry["repo"], {entry["path"]: data})
    hub.api_status = 429
    name = "RWKV-7 G1 1.5B (Q6_K)"
    models.show()
    # A context's quota depends on the machine, and here must not be what refuses the file.
    models.page.evaluate("navigator.storage.estimate = async () => ({ usage: 0, quota: 1e10 })")
    models.button(f"Download {name}").click()
    expect(models.row(name).get_by_role("alert")).to_contain_text("at another size")
    models.page.evaluate("delete navigator.storage.estimate")
    assert sha256(data) not in models.stored_hashes()
    models.button(f"Delete {name}").click()
    models.answer("Delete")
    expect(models.button(f"Download {name}")).to_be_visible()


def test_the_hub_is_a_setting(models, hub, data):
    entry = CATALOGUE["g1-0.4b-q8"]
    hub.publish_on_modelscope(entry["modelscope_repo"], {entry["path"]: data})
    models.show()
    field = models.page.get_by_label("Hub address")
    set_hub(models, "ftp://nowhere")
    expect(models.page.get_by_text("Give an address that starts with")).to_be_visible()
    set_hub(models, "hf-mirror.com")
    expect(models.page.get_by_text("That mirror refuses other sites")).to_be_visible()
    set_hub(models, f" {hub.modelscope_url}/models/ ")
    expect(field).to_have_value(hub.modelscope_url)
    models.button("Download RWKV-7 G1 0.4B (Q8_0)").click()
    expect_whole(models, "RWKV-7 G1 0.4B (Q8_0)", data)
    assert hub.requests[-1][1] == f"/models/RWKV/rwkv-mobile-models/resolve/master/{entry['path']}"
    set_hub(models, hub.url)


@pytest.mark.full
def test_an_unreachable_hub_leads_to_modelscope(cpu_browser, site, hub, data):
    entry, name = CATALOGUE["g1-0.1b-q8"], "RWKV-7 G1 0.1B (Q8_0)"
    hub.publish_on_modelscope("RWKV/rwkv-mobile-models", {entry["path"]: data})
    hub.blocked = True
    hub.faults += [Fault(hold_at=0.5)]
    with new_context(cpu_browser, hub) as context:
        models = Models(context.new_page()).visit(site.url)
        models.button("Download 212 MB").click()
        expect(models.dialog).to_contain_text("can be reached from mainland China")
        models.expect_accessible()
        models.answer("Get it from ModelScope")
        models.button("Resume", pause_at_half(models, name, data)).click()
        expect_whole(models, name, data)
        assert hub.starts == [0, len(data) // 2]  # That range came with status 200.
        expect(models.page.get_by_text("Downloads come from modelscope")).to_be_visible()


@pytest.mark.full
def test_a_download_that_fails_goes_on_from_modelscope(cpu_browser, site, hub, data):
    entry, name = CATALOGUE["g1-0.1b-q8"], "RWKV-7 G1 0.1B (Q8_0)"
    hub.publish(entry["repo"], {entry["path"]: data})
    hub.publish_on_modelscope(entry["modelscope_repo"], {entry["path"]: data})
    hub.faults += [Fault(hold_at=0.5), *[Fault(status=503)] * 3]
    with new_context(cpu_browser, hub) as context:
        models = Models(context.new_page()).visit(site.url)
        models.button("Download 212 MB").click()
        models.button("Resume", pause_at_half(models, name, data)).click()
        models.button("Get it from ModelScope", models.row(name)).click()
        expect_whole(models, name, data)
        assert hub.starts == [0, *[len(data) // 2] * 4]


def test_a_busy_hub_is_left_alone_for_as_long_as_it_asks(models, hub, data):
    start(models, hub, "busy.st", data, Fault(hold_at=0.5))
    row = pause_at_half(models, "busy.st", data)
    hub.busy_until = time.monotonic() + 3600
    models.button("Resume", row).click()
    expect(row.get_by_role("alert")).to_contain_text("(429). Try again in 60 min")
    hub.refused.clear()
    hub.busy_until = time.monotonic() + 3
    models.button("Resume", row).click()
    expect(row).to_contain_text("The server is busy, and asks for a wait of")
    expect_whole(models, "busy.st", data)
    assert hub.refused == [429]


def test_a_shared_link_asks_first_and_two_tabs_share_one_download(models, hub, site, data):
    start(models, hub, "shared.st", data)
    models.expect_in_use("shared.st")
    models.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    models.choose_from_menu("shared.st", "Copy a link to share")
    expect(models.page.get_by_text("The link has been copied.").last).to_be_visible()
    link = models.page.evaluate("navigator.clipboard.readText()")
    models.choose_from_menu("shared.st", "Delete")
    models.answer("Delete")
    models.expect_in_use("Starter model")
    expect(models.library).not_to_contain_text("shared.st")
    assert sha256(data) not in models.stored_hashes()

    hub.starts.clear()
    asked = len(hub.requests)
    other = Models(models.page.context.new_page()).visit(link)
    expect(other.dialog).to_contain_text("owner/shared.st/shared.st")
    assert len(hub.requests) == asked
    other.answer("Look up")
    hub.faults += [Fault(hold_at=0.5)]
    other.answer("Download and load")

    row = models.row("shared.st")
    expect(row).to_contain_text("Another tab is downloading this")
    expect(row.get_by_role("button")).to_have_count(0)
    expect(other.row("shared.st").get_by_role("progressbar")).to_have_attribute(
        "value", str(len(data) // 2)
    )
    models.look_up("owner/shared.st")
    models.answer("Download and load")
    assert hub.starts == [0]
    other.page.close()
    expect_whole(models, "shared.st", data)
    assert hub.starts == [0, len(data) // 2]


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
