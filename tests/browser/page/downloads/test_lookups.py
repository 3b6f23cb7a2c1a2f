"""From a link or a repository to the files that make its model."""

from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from tests.browser.page.downloads.helpers import SEEDS, expect_whole, pause_at_half, start
from tests.support.hub import Fault
from tests.support.hub_releases import REPOSITORY, small_release
from tests.support.library import (
    CATALOGUE,
    file_of,
    sha256,
    speller,
)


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
