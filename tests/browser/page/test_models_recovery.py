"""A GPU that is lost, full or wrong, and a tab that dies while loading."""

import json
import math
import os
import re

import pytest
from playwright.sync_api import expect

from tests.support.library import Models, file_of, native_reply, speller

MODEL = file_of(speller())

# Each takes the browser's place for one failure, after `calls` calls have gone well.
LOSE_DEVICE = """(calls) => {
  const { createCommandEncoder } = GPUDevice.prototype;
  GPUDevice.prototype.createCommandEncoder = function () {
    if (calls-- === 0) this.destroy();
    return createCommandEncoder.call(this);
  };
}"""
LOSE_ON_WRITE = """() => {
  const { createBuffer } = GPUDevice.prototype;
  GPUDevice.prototype.createBuffer = function (descriptor) {
    GPUDevice.prototype.createBuffer = createBuffer;
    this.destroy();
    return this.createBuffer(descriptor);
  };
}"""
RUN_OUT_OF_MEMORY = """(calls) => {
  const { popErrorScope } = GPUDevice.prototype;
  GPUDevice.prototype.popErrorScope = async function () {
    const fails = calls-- === 0;
    const error = await popErrorScope.call(this);
    return fails ? new GPUOutOfMemoryError("No room") : error;
  };
}"""
# Every dispatch is skipped, so whatever is read back is wrong.
COMPUTE_WRONGLY = "() => { GPUComputePassEncoder.prototype.dispatchWorkgroups = () => {} }"


@pytest.fixture(scope="module")
def models(browser, site):
    with browser.new_context(service_workers="block", reduced_motion="reduce") as context:
        context.set_default_timeout(90_000)
        models = Models(context.new_page()).visit(f"{site.url}?backend=webgpu")
        expect(models.page.locator("html")).to_have_attribute("data-backend", "webgpu")
        yield models


def arrange(models, failure, calls=None):
    worker = next(w for w in models.page.workers if w.url.endswith("rwkv-web-worker.js"))
    worker.evaluate(failure, calls)


@pytest.mark.full
def test_out_of_memory_in_mid_load_offers_a_smaller_quantisation(models):
    models.pick({"large.st": MODEL})
    expect(models.button("Load")).to_be_visible()
    arrange(models, RUN_OUT_OF_MEMORY, 0)
    models.answer("Load")
    expect(models.alert).to_contain_text("The device ran out of memory")
    models.expect_accessible()
    models.page.get_by_role("button", name="Load as int8").click()
    models.expect_in_use("large.st")
    expect(models.current.get_by_label("Quantisation")).to_have_value("int8")
    models.expect_stored("large.st")


@pytest.mark.full
def test_a_device_lost_in_mid_load_offers_a_retry(models):
    models.pick({"model.st": MODEL})
    expect(models.button("Load")).to_be_visible()
    arrange(models, LOSE_DEVICE, 0)
    models.answer("Load")
    expect(models.alert).to_contain_text("The GPU stopped responding")
    models.button("Try again", models.alert).click()
    models.expect_in_use("model.st")
    models.expect_stored("model.st")


@pytest.mark.parametrize(
    ("failure", "calls", "title", "way_back"),
    [
        (LOSE_DEVICE, 6, "The GPU stopped responding", "Try again"),
        pytest.param(
            RUN_OUT_OF_MEMORY,
            12,
            "The device ran out of memory",
            "Load as int8",
            marks=pytest.mark.full,
        ),
    ],
    ids=["lost", "memory"],
)
def test_a_failure_in_mid_answer_keeps_the_chat(models, failure, calls, title, way_back):
    models.pick({"chatting.st": MODEL})
    models.answer("Load")
    models.expect_in_use("chatting.st")
    reply = native_reply(MODEL)
    models.expect_reply(reply)

    arrange(models, failure, calls)
    models.send("Go on")
    offer = models.alert.filter(has_text=title)
    expect(offer.get_by_role("button")).to_contain_text(["Load as int8", "Use the CPU"])
    offer.get_by_role("button", name=way_back).click()
    models.wait_until_ready()
    messages = models.page.locator("[data-role]")
    expect(messages).to_contain_text(["Hello", reply, "Go on"])
    models.send("Once more")
    expect(messages).to_have_count(6)
    models.expect_last_reply(re.compile("[a-z]{16}"))


def test_a_gpu_lost_under_a_large_model_offers_a_smaller_one(models, tmp_path):
    """Only the header and the first weights are read, so the file can be all holes."""
    shapes = {name: tensor.shape for name, tensor in speller().items()}
    shapes["emb.weight"] = shapes["head.weight"] = (1 << 22, 64)
    header, end = {}, 0
    for name, shape in shapes.items():
        offsets = [end, end + 2 * math.prod(shape)]
        end = offsets[1]
        header[name] = {"dtype": "F16", "shape": shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    with (tmp_path / "huge.st").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(file.tell() + end - 2)
        file.seek(0, os.SEEK_END)
        file.write(b"\0\x3c")  # a head's last row must not be zero

    models.pick(tmp_path / "huge.st")
    expect(models.button("Load")).to_be_visible()
    arrange(models, LOSE_ON_WRITE)
    models.answer("Load")
    expect(models.alert).to_contain_text("the model is too much for this GPU")
    expect(models.alert.get_by_role("button", name="Download RWKV-7 G1 0.4B")).to_be_visible()
    models.expect_accessible()
    models.alert.get_by_role("button", name=re.compile("Go back to|Use the starter")).click()
    models.wait_until_ready()


def test_a_gpu_that_computes_wrongly_is_named_and_the_cpu_takes_over(models, site):
    """The last to use the shared page, which it leaves on the CPU."""
    data = file_of(speller(width=128))  # Another width has kernels that are not yet checked.
    models.pick({"wide.st": data})
    expect(models.button("Load")).to_be_visible()
    arrange(models, COMPUTE_WRONGLY)
    models.answer("Load")
    expect(models.alert).to_contain_text("The GPU gives wrong results")
    models.show("diagnostics")
    expect(models.page.get_by_role("definition").last).to_have_text("Failed")

    models.show()
    models.button("Use the CPU").click()
    models.expect_in_use("wide.st")
    expect(models.page.locator("html")).to_have_attribute("data-backend", "cpu")
    assert "backend=cpu" in models.page.url
    models.expect_reply(native_reply(data))

    models.show()
    models.expect_stored("wide.st")
    models.visit(site.url).expect_in_use("wide.st")
    models.button("Use the GPU again").click()
    expect(models.button("Use the GPU again")).to_have_count(0)


@pytest.mark.full
def test_a_model_that_ended_the_tab_is_not_loaded_again_unasked(cpu_page, site):
    models = Models(cpu_page).visit(site.url)
    models.pick({"heavy.st": MODEL})
    models.answer("Load")
    models.expect_stored("heavy.st")
    # A tab that is killed gets no `pagehide`, and so leaves its mark.
    cpu_page.add_init_script("sessionStorage['rwkv-web.loading'] = '1'")
    cpu_page.reload()
    expect(models.alert).to_contain_text("closed while heavy.st was loading")
    models.expect_in_use("Starter model")
    models.button("Try again", models.alert).click()
    models.expect_in_use("heavy.st")
