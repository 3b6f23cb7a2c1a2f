"""The site with its server gone, and with a new build on it."""

import base64
import hashlib
import json
import re
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from rwkv_web.cli.static_site.server import find_in
from tests.support.adapters import keyed, merged, random_pairs, random_state
from tests.support.browser import ROOT, serving
from tests.support.chat import ChatPage, chat_context
from tests.support.hub import running_hub
from tests.support.library import Models, file_of, hub_setting, native_reply, sha256, speller
from tests.support.tabs import pythons_in

BUILD = """
import sys
from pathlib import Path
from rwkv_web.cli.static_site import contents
from rwkv_web.cli import main
contents.SITE = Path(sys.argv.pop(1))
sys.exit(main())
"""


class Host:
    """Serves a folder under a sub-path. Once it is `gone`, it hangs up on every request."""

    def __init__(self, folder):
        self.folder = folder
        self.gone = False
        self.url = ""
        self.requested = []

    def find(self, name):
        if self.gone:
            raise ConnectionAbortedError
        self.requested.append(name)
        return find_in(self.folder, name.removeprefix("app/")) if name.startswith("app/") else None


@pytest.fixture
def host(tmp_path):
    host = Host(tmp_path / "site")
    with serving(host.find) as origin:
        host.url = f"{origin}app/"
        yield host


def wait_until_installed(page):
    page.evaluate("navigator.serviceWorker.ready.then(() => {})")
    page.evaluate(
        """navigator.serviceWorker.controller ? null : new Promise((resolve) =>
          navigator.serviceWorker.addEventListener("controllerchange", () => resolve()))"""
    )


def go_offline(host, page):
    wait_until_installed(page)
    host.gone = True
    page.context.new_cdp_session(page).send("Network.clearBrowserCache")


def test_after_one_visit_the_page_the_model_and_the_chat_come_back(cpu_page, built_site, host):
    host.folder = built_site
    models = Models(cpu_page).visit(f"{host.url}?backend=cpu")
    models.expect_reply("Ada", to="My name is Ada.")
    assert cpu_page.evaluate("crossOriginIsolated") is False
    devtools = cpu_page.context.new_cdp_session(cpu_page)
    manifest = devtools.send("Page.getAppManifest")
    assert manifest["errors"] == []
    assert all((built_site / i["src"]).is_file() for i in json.loads(manifest["data"])["icons"])
    obstacles = devtools.send("Page.getInstallabilityErrors")["installabilityErrors"]
    assert {obstacle["errorId"] for obstacle in obstacles} <= {"in-incognito"}

    go_offline(host, cpu_page)
    cpu_page.reload()
    models.wait_until_ready()
    assert cpu_page.evaluate("crossOriginIsolated") is True  # by the service worker's headers
    models.send("What is my name?")
    expect(cpu_page.locator("[data-role]")).to_have_count(4)
    models.expect_last_reply("Ada")


@pytest.mark.full
def test_a_file_that_is_picked_offline_comes_back(cpu_page, built_site, host):
    host.folder = built_site
    models = Models(cpu_page).visit(f"{host.url}?backend=cpu")
    go_offline(host, cpu_page)
    cpu_page.reload()
    models.wait_until_ready()
    model = file_of(speller())
    models.pick({"offline.st": model})
    models.answer("Load")
    models.expect_stored("offline.st")
    cpu_page.reload()
    models.expect_in_use("offline.st")
    models.expect_reply(native_reply(model))


@pytest.mark.full
@pytest.mark.parametrize("republishes", [False, pytest.param(True, marks=pytest.mark.full)])
def test_a_published_model_opens_follows_its_site_and_works_offline(
    cpu_page, built_site, host, tmp_path, republishes
):
    state = file_of({name: 8 * value for name, value in random_state().items()}, "f32")

    def publish(seed):
        weights = speller(seed)
        pairs = random_pairs(weights)
        files = {"my model.st": file_of(weights), "lora.st": file_of(keyed(pairs), "f32")}
        for name, data in {**files, "state.safetensors": state}.items():
            (tmp_path / name).write_bytes(data)
        options = ["--model", "my model.st", "--lora", "lora.st", "--lora-alpha", "8"]
        options += ["--state", "state.safetensors", "--title", "Mine"]
        subprocess.run(
            [sys.executable, "-c", BUILD, built_site, "build", host.folder, *options],
            cwd=tmp_path,
            env={"PYTHONPATH": str(ROOT / "py")},
            check=True,
        )
        reply = native_reply(file_of(merged(weights, pairs, 8), "f32"), state=state)
        return reply, sorted(map(sha256, [*files.values(), state]))

    reply, hashes = publish(seed=0)
    models = Models(cpu_page).visit(host.url)
    expect(cpu_page).to_have_title("Mine")
    expect(cpu_page.get_by_text("Get a real model")).to_have_count(0)
    models.expect_reply(reply)
    assert len([name for name in host.requested if name.startswith("app/models/")]) == 3
    wait_until_installed(cpu_page)

    if republishes:
        first_reply = reply
        reply, hashes = publish(seed=1)  # The same names and sizes.
        assert reply != first_reply
        cpu_page.reload()
        models.expect_in_use("my model.st")
    assert sorted(models.stored_hashes()) == hashes

    go_offline(host, cpu_page)
    cpu_page.reload()
    expect(cpu_page).to_have_title(re.compile("Mine"))
    models.expect_in_use("my model.st")
    models.expect_reply(reply)


@pytest.mark.full
def test_a_plain_host_is_isolated_from_the_second_visit_and_still_downloads(
    cpu_page, built_site, host
):
    host.folder, model = built_site, file_of(speller())
    with running_hub() as hub:
        hub.publish("owner/far", {"far.st": model})
        cpu_page.add_init_script(hub_setting(hub))
        models = Models(cpu_page).visit(host.url)
        assert cpu_page.evaluate("crossOriginIsolated") is False
        wait_until_installed(cpu_page)
        cpu_page.reload()
        models.wait_until_ready()
        assert cpu_page.evaluate("crossOriginIsolated") is True
        models.look_up("owner/far")
        models.answer("Download and load")
        models.expect_in_use("far.st")
    models.expect_reply(native_reply(model))


@pytest.mark.full
def test_a_tab_takes_over_with_its_own_build_after_the_site_has_changed(
    cpu_browser, built_site, host
):
    shutil.copytree(built_site, host.folder)
    with chat_context(cpu_browser, service_workers="allow") as context:
        first = ChatPage(context.new_page(), host.url)
        wait_until_installed(first.page)
        second = ChatPage(context.new_page(), host.url)
        assert pythons_in(second.page) == 0

        (host.folder / "rwkv-web-worker.js").write_text("throw new Error('Another build')")
        context.new_cdp_session(second.page).send("Network.clearBrowserCache")
        first.page.close()
        assert second.ask("Hello") == "Hello! What is your name?"
        assert second.page.evaluate("crossOriginIsolated")
        assert not second.errors


def integrity(data):
    return f"sha256-{base64.b64encode(hashlib.sha256(data).digest()).decode()}"


def test_an_update_is_offered_whole_or_not_at_all(cpu_page, built_site, host):
    shutil.copytree(built_site, host.folder)
    # Python has no part in this, and is slow to start.
    changed = {"rwkv-web-worker.js": b"throw new Error('Left out')"}
    marks = """async () => [
      document.documentElement.outerHTML.includes("second build"),
      (await (await fetch("app.css")).text()).includes("second build"),
    ]"""

    def deploy(build, files, held_back=()):
        """Writes the files and the service worker as a build of them would."""
        worker = (host.folder / "service-worker.js").read_text()
        for name, data in files.items():
            before = integrity((built_site / name).read_bytes())
            worker = worker.replace(before, integrity(data))
            if name not in held_back:
                (host.folder / name).write_bytes(data)
        worker, count = re.subn(r'\bid:"\w+"', f'id:"{build}"', worker)
        assert count == 1
        (host.folder / "service-worker.js").write_text(worker)

    deploy("first", changed)
    models = Models(cpu_page)
    cpu_page.goto(host.url)
    wait_until_installed(cpu_page)
    cpu_page.evaluate("caches.open('another site').then(() => {})")

    html, css = ((built_site / name).read_bytes() for name in ("index.html", "app.css"))
    changed = {"index.html": html.replace(b"<head>", b"<head><!-- second build -->")}
    changed["app.css"] = css + b"/* second build */"
    deploy("second", changed, held_back=["app.css"])
    outcome = cpu_page.evaluate(
        """async () => {
          const registration = await navigator.serviceWorker.ready;
          await registration.update();
          const worker = registration.installing ?? registration.waiting;
          if (worker?.state === "installing") await new Promise((go) => worker.onstatechange = go);
          return worker?.state ?? "redundant";
        }"""
    )
    assert outcome == "redundant"
    cpu_page.reload()
    assert cpu_page.evaluate(marks) == [False, False]

    deploy("second", changed)
    cpu_page.reload()
    expect(cpu_page.get_by_text("A new version is ready.")).to_be_visible()
    assert cpu_page.evaluate(marks) == [False, False]

    other = cpu_page.context.new_page()
    other.goto(host.url)
    models.button("Update").click()
    expect(cpu_page.get_by_text("Close this site's other tabs")).to_be_visible()
    assert other.evaluate(marks) == [False, False]
    other.goto("about:blank")
    with cpu_page.expect_navigation():
        models.button("Update").click()
    assert cpu_page.evaluate(marks) == [True, True]
    kept = cpu_page.evaluate("caches.keys()")
    assert sorted(kept) == ["another site", f"rwkv-web {host.url} second"]
