"""`rwkv-web build`: what it writes, and what it leaves alone."""

import hashlib
import json
from urllib.parse import unquote

import pytest

from rwkv_web.cli.static_site.contents import MANIFEST
from rwkv_web.sources.sinks import file_sink
from tests.support.adapters import keyed, random_pairs, random_state
from tests.support.weights import random_weights, save_pth, save_safetensors

pytestmark = pytest.mark.usefixtures("packaged_site")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "new" / "site"


@pytest.fixture
def lora(tmp_path):
    return save_safetensors(keyed(random_pairs(random_weights("7"))), tmp_path / "lora.safetensors")


@pytest.fixture
def state(tmp_path):
    return save_pth(random_state(), tmp_path / "state.pth")


def config_of(folder):
    return json.loads((folder / "site.json").read_text())


def files_in(folder):
    paths = [path for path in folder.rglob("*") if path.is_file()]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def test_a_plain_site_is_a_copy_with_an_empty_config(rwkv_web, out):
    assert rwkv_web("build", out).code == 0
    assert files_in(out).keys() == {"index.html", "pyodide/runtime.wasm", "site.json", MANIFEST}
    assert config_of(out) == {"version": 1}


def test_the_config_leads_to_copies_of_every_file(rwkv_web, out, model, lora, state):
    adapters = ["--lora", lora, "--lora-alpha", "4", "--lora", lora, "--lora-alpha", "0.5"]
    texts = ["--title", '<b>"我的"</b>', "--system", "Be\nbrief.", "--tokenizer", "Bytes"]
    files = ["--model", model, "--state", state, "--quant", "INT8"]
    assert rwkv_web("build", out, *files, *adapters, *texts).code == 0

    config = config_of(out)
    assert [adapter["alpha"] for adapter in config["lora"]] == [4, 0.5]
    urls = [*config["model"], config["state"], *(adapter["source"] for adapter in config["lora"])]
    for url, original in zip(urls, [model, state, lora, lora], strict=True):
        assert url.isascii() and "#" not in url and not url.startswith("/")
        data = original.read_bytes()
        assert (out / unquote(url)).read_bytes() == data
        checksum = {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}
        assert config["files"][url] == checksum
    assert config["files"].keys() == set(urls)
    values = [config[key] for key in ("title", "system", "tokenizer", "quant")]
    assert values == ['<b>"我的"</b>', "Be\nbrief.", "bytes", "int8"]


def test_a_publishers_defaults_are_checked_and_written(rwkv_web, out):
    for flag, wrong in {"--top-p": "2", "--template": "x", "--max-tokens": "0"}.items():
        assert rwkv_web("build", out, flag, wrong).code == 2
    assert not out.exists()
    flags = ["--temperature", "0", "--top-k", "5", "--template", "World", "--thinking", "quick"]
    assert rwkv_web("build", out, *flags).code == 0
    expected = {"temperature": 0, "top_k": 5, "template": "world", "thinking": "quick"}
    assert config_of(out) == {"version": 1, "defaults": expected}


def test_a_folder_publishes_its_weights_and_config_only(rwkv_web, out, tmp_path):
    folder = tmp_path / "trained"
    folder.mkdir()
    save_safetensors(random_weights("7"), folder / "model.safetensors")
    (folder / "config.json").write_text("{}")
    (folder / "notes.txt").write_text("private")
    assert rwkv_web("build", out, "--model", folder).code == 0
    assert files_in(out / "models/model").keys() == {"model.safetensors", "config.json"}


def test_building_again_removes_our_old_files_and_no_others(rwkv_web, out, model):
    rwkv_web("build", out, "--model", model)
    (out / "CNAME").write_text("mine")
    assert rwkv_web("build", out).code == 0
    assert files_in(out / "models") == {}
    assert (out / "CNAME").read_text() == "mine"


def test_the_only_copy_of_a_model_survives_a_rebuild_from_it(rwkv_web, out, model):
    rwkv_web("build", out, "--model", model)
    published = out / "models/model" / model.name
    assert rwkv_web("build", out, "--model", published, "--title", "Again").code == 0
    assert published.read_bytes() == model.read_bytes()


def test_an_input_in_the_place_of_another_is_copied_first(rwkv_web, out, model, tmp_path):
    pairs = keyed(random_pairs(random_weights("7")))
    for scale, name in enumerate("ab", 1):
        (tmp_path / name).mkdir()
        save_pth({key: scale * pair for key, pair in pairs.items()}, tmp_path / name / "rwkv-0.pth")
    a, b = tmp_path / "a/rwkv-0.pth", tmp_path / "b/rwkv-0.pth"

    def build(*loras):
        flags = [word for lora in loras for word in ("--lora", lora, "--lora-alpha", "4")]
        assert rwkv_web("build", out, "--model", model, *flags).code == 0
        return [out / unquote(adapter["source"]) for adapter in config_of(out)["lora"]]

    published = build(b, *build(a))
    assert [path.read_bytes() for path in published] == [b.read_bytes(), a.read_bytes()]
    swapped = build(*reversed(published))
    assert [path.read_bytes() for path in swapped] == [a.read_bytes(), b.read_bytes()]


def test_a_full_disk_is_blamed_and_leaves_the_last_build_whole(rwkv_web, out, model):
    resource = pytest.importorskip("resource", reason="needs a POSIX limit on the size of files")
    rwkv_web("build", out, "--title", "First")
    before = files_in(out)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (model.stat().st_size // 2, limits[1]))
    try:
        outcome = rwkv_web("build", out, "--model", model, "--title", "Second")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert outcome.code == 1
    assert f"Cannot write {out / 'models/model' / model.name}: File too large." in outcome.err
    assert files_in(out) | {MANIFEST: b""} == before | {MANIFEST: b""}


def test_the_half_files_of_killed_runs_go_and_that_of_a_live_run_stays(rwkv_web, out, model):
    rwkv_web("build", out, "--model", model)
    for name in (".rwkv-web-4242.part", "models/model/.rwkv-web-0badf00d.partial.safetensors"):
        (out / name).write_text("half")
    with file_sink(out / "converted.st") as live:
        assert rwkv_web("build", out).code == 0
        assert list(out.rglob(".rwkv-web-*")) == [live.temporary]


@pytest.mark.parametrize("name", ["thesis.txt", "index.html"])
def test_a_folder_that_is_not_ours_is_left_alone(rwkv_web, out, name):
    out.mkdir(parents=True)
    (out / name).write_text("mine")
    outcome = rwkv_web("build", out)
    assert (outcome.code, files_in(out)) == (1, {name: b"mine"})
    assert "new or empty folder" in outcome.err


def test_a_fresh_clone_counts_as_empty(rwkv_web, out):
    (out / ".git").mkdir(parents=True)
    assert rwkv_web("build", out).code == 0


def test_a_file_of_the_user_is_never_overwritten(rwkv_web, out, model):
    rwkv_web("build", out)
    mine = out / "models/model" / model.name
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")
    assert rwkv_web("build", out, "--model", model).code == 1
    assert mine.read_text() == "mine"


def test_a_manifest_cannot_name_files_outside_the_folder(rwkv_web, out):
    rwkv_web("build", out)
    outside = out.parent / "outside.txt"
    outside.write_text("mine")
    names = ["../outside.txt", str(outside), *files_in(out)]
    (out / MANIFEST).write_text(json.dumps({"version": 1, "files": names}))
    assert rwkv_web("build", out).code == 0
    assert outside.exists()


@pytest.mark.parametrize("option", ["--model", "--lora", "--state", "--tokenizer"])
@pytest.mark.parametrize("exists", [True, False])
def test_a_wrong_file_fails_before_anything_is_written(rwkv_web, out, tmp_path, option, exists):
    wrong = tmp_path / "wrong.pth"
    if exists:
        wrong.write_text("<!DOCTYPE html><html></html>")
    outcome = rwkv_web("build", out, option, wrong)
    assert (outcome.code, out.exists()) == (1, False)
    assert "wrong.pth" in outcome.err


def test_an_adapter_or_state_that_the_page_would_refuse_is_refused(
    rwkv_web, out, model, lora, state
):
    assert "alpha" in rwkv_web("build", out, "--model", model, "--lora", lora).err
    assert lora.name in rwkv_web("build", out, "--lora", lora, "--lora-alpha", "4").err
    assert state.name in rwkv_web("build", out, "--state", state).err
    assert not out.exists()


def test_a_tokenizer_that_does_not_fit_is_refused(rwkv_web, out, model):
    outcome = rwkv_web("build", out, "--model", model, "--tokenizer", "world")
    assert outcome.code == 2
    assert "65,536" in outcome.err and "150" in outcome.err


def test_a_destination_that_cannot_be_a_folder_is_named(rwkv_web, model, packaged_site):
    for destination in (model, model / "below", packaged_site):
        outcome = rwkv_web("build", destination)
        assert outcome.code == 1
        assert destination.name in outcome.err


def test_a_checkout_without_the_site_says_how_to_build_it(rwkv_web, out, packaged_site):
    (packaged_site / MANIFEST).unlink()
    assert "npm run build" in rwkv_web("build", out).err
