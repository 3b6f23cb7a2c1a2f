"""The cpu back end's kernels against their references, in Chromium and in wasmtime."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tests.support import cpu_kernels
from tests.support.browser import ROOT, Python, Script, serving
from tests.support.cpu_kernels import ACTIVATIONS
from tests.support.kernels import AWKWARD, TYPES
from tests.support.repeats import by_default
from tests.support.weights import random_weights, save_safetensors


@pytest.fixture(scope="module")
def isolated_site(site):
    with serving(site.find, isolated=True) as origin:
        yield replace(site, origin=origin)


@pytest.fixture(scope="module")
def isolated_python(cpu_browser, isolated_site):
    with cpu_browser.new_page() as page:
        yield Python(Script(page, isolated_site))


HOSTS = ["Chromium simd 1", "Chromium relaxed-simd 3", "wasmtime relaxed-simd 5"]


@pytest.fixture(params=by_default(HOSTS[-1:], HOSTS))
def check(request):
    """Calls a function of `cpu_kernels` in a host, on a build, with a number of threads."""
    host, variant, threads = request.param.split()

    def call(name, *rest):
        arguments = name, variant, int(threads), *rest
        if host == "wasmtime":
            with ThreadPoolExecutor() as other:  # Playwright has this thread's event loop
                return other.submit(asyncio.run, cpu_kernels.check(*arguments)).result()
        code = "from tests.support.cpu_kernels import check\nawait check(*arguments)"
        return request.getfixturevalue("isolated_python")(code, arguments=arguments)

    return call


@pytest.mark.parametrize(("version", "width", "head_size"), AWKWARD)
def test_each_stage_matches_its_reference(check, version, width, head_size):
    errors = check("reference_errors", version, width, head_size)
    assert len(errors) >= 5
    assert all(error < 1e-5 for error in errors.values()), errors


@pytest.mark.parametrize("name", TYPES)
def test_every_weight_type_multiplies_and_decodes(check, name):
    errors = check("type_errors", name)
    # Beside quantised weights activations have 16 bits, and the levels of NF4 and SF4 have 14.
    assert errors["product"] < (1e-6 if TYPES[name].block == 1 else 3e-4)
    assert errors["take"] < (2e-4 if name in ("NF4", "SF4") else 1e-6)


@pytest.mark.parametrize("name", ["BF16", "F16", "Q8_0", "Q4_K"])
def test_an_input_that_is_not_finite_shows_in_its_own_token_only(check, name):
    kinds = ["not finite", "not finite", "zero", "finite"]
    assert check("unusual_inputs", name) == [kinds, kinds]


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_are_right_from_tiny_to_saturated(check, name):
    assert check("activation_error", name) < 5e-6


@pytest.mark.parametrize("name", ["F16", "INT8", "NF4", "SF4"])
def test_encoders_write_the_same_bytes_as_numpy(check, name):
    assert check("wrong_bytes", name) == 0


@pytest.mark.parametrize("largest", [0x3C00, 0x6400, 0x7BFF], ids=["1", "1024", "65504"])
def test_f16_weights_are_held_exactly(check, largest):
    assert check("halves_survive", largest)


@pytest.mark.parametrize(
    ("version", "width", "head_size"), [("4", 70, 0), ("5.2", 18, 6), ("6", 72, 24), ("7", 42, 14)]
)
def test_a_hooked_model_matches_the_references(check, version, width, head_size):
    assert check("model_error", version, width, head_size) < 1e-5


@pytest.mark.parametrize("name", ["F32", "F16", "BF16"])
def test_weights_that_are_not_finite_are_refused(check, name):
    assert check("refusal", name, "-65504", 7) is None
    for value, place in [("nan", 0), ("inf", 50), ("-inf", 104)]:
        assert "odd holds values that are not finite" in check("refusal", name, value, place)


@pytest.mark.parametrize("version", ["4", "5.2", "6", "7"])
def test_threads_change_no_bit_of_the_logits(check, version):
    assert check("same_as_one_thread", version)


def test_the_kernels_reach_the_top_of_their_memory(check):
    assert check("high_addresses") < 1e-4


@pytest.mark.full
def test_edits_are_merged(python):
    error = python("from tests.support.kernels import merge_errors\nawait merge_errors('cpu')")
    assert error < 1e-4


@pytest.fixture(scope="module")
def wide_model(site, tmp_path_factory):
    """The URL's path of a model that is worth two threads."""
    weights = random_weights("7", width=512, head_size=64, vocab=256)
    file = save_safetensors(weights, tmp_path_factory.mktemp("wide") / "wide.safetensors")
    return "/" + site.publish(file).removeprefix(site.origin)


def test_only_an_isolated_page_gets_threads_and_they_end_with_their_model(
    cpu_client, cpu_page, isolated_site, wide_model
):
    load = """await engine.load({ model: new URL(model, location).href, backend: "cpu" });
        return [engine.info.device, [...await engine.logits([1, 2, 3, 4, 5])]]"""
    kernels, expected = cpu_client(load, model=wide_model)
    assert kernels == "WebAssembly relaxed SIMD"

    ended = []
    isolated = Script(cpu_page, isolated_site)
    cpu_page.on("worker", lambda worker: worker.on("close", lambda: ended.append(worker.url)))
    isolated("globalThis.engine = await startEngine()")
    threads = min(3, isolated("return navigator.hardwareConcurrency"))
    for _ in range(3):
        assert isolated(load, model=wide_model) == [f"{kernels}, {threads} threads", expected]
    while len(cpu_page.workers) > threads:  # the engine's, and the last model's helpers
        cpu_page.workers[1].wait_for_event("close")
    assert sum(url.endswith("helper.js") for url in ended) == 2 * (threads - 1)


@pytest.mark.full
def test_the_kernels_do_without_helpers_that_cannot_start(cpu_page, site, wide_model):
    def find(name):
        return None if name.endswith("helper.js") else site.find(name)

    code = """const engine = await createEngine({ model: new URL(model, location).href });
        return [engine.info.device, (await engine.logits([1, 2, 3, 4, 5])).length]"""
    with serving(find, isolated=True) as origin:
        found = Script(cpu_page, replace(site, origin=origin))(code, model=wide_model)
    assert found == ["WebAssembly relaxed SIMD", 256]


@pytest.mark.parametrize(("refused", "kernels"), [("relaxed", "WebAssembly SIMD"), ("", "NumPy")])
def test_an_older_browser_gets_the_kernels_that_it_can_run(python, refused, kernels):
    code = """
        from unittest import mock
        import js, rwkv_web
        from rwkv_web.backends.cpu.wasm import browser

        def compiled(variant, shared, real=browser.compiled_module):
            if variant.startswith(refused):
                js.WebAssembly.Module.new(js.Uint8Array.new(8))  # a CompileError
            return real(variant, shared)

        with mock.patch.object(browser, "compiled_module", compiled):
            async with await rwkv_web.load(backend="cpu") as engine:
                logits = await engine.logits([1, 2, 3])
                result = engine.info.device, len(logits), engine.info.warnings
        result
    """
    device, logits, warnings = python(code, refused=refused)
    assert device == kernels and logits > 0
    assert ["no WebAssembly SIMD" in each for each in warnings] == ([] if refused else [True])


def test_a_phone_that_refuses_4_gib_of_shared_memory_still_gets_threads(
    isolated_python, wide_model
):
    code = """
        from unittest import mock
        import js, rwkv_web
        from pyodide.code import run_js
        from rwkv_web.backends.cpu.wasm import browser

        run_js('''globalThis.RealMemory = WebAssembly.Memory;
            WebAssembly.Memory = function (limits) {
              if (limits.shared && limits.maximum > 16384) throw new RangeError("Out of memory");
              return new RealMemory(limits);
            }''')
        try:
            with mock.patch.object(browser, "usable_threads", return_value=2):
                async with await rwkv_web.load(js.location.origin + model, backend="cpu") as engine:
                    await engine.tune([{"tokens": [*range(40)]}], method="lora", steps=1)
                    result = engine.info.device, len(await engine.logits([1, 2, 3]))
        finally:
            run_js("WebAssembly.Memory = RealMemory")
        result
    """
    assert isolated_python(code, model=wide_model) == ["WebAssembly relaxed SIMD, 2 threads", 256]


@pytest.mark.full
def test_the_kernels_load_in_a_bare_pyodide_page_that_forbids_eval(cpu_page, site, tmp_path):
    (tmp_path / "pyodide").symlink_to(ROOT / "node_modules/pyodide")
    policy = "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'"
    (tmp_path / "index.html").write_text(
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<script type="module" src="start.js"></script>'
    )
    (wheel,) = site.folder.glob("rwkv_web-*.whl")
    (tmp_path / "start.js").write_text(f"""
        import {{ loadPyodide }} from "./pyodide/pyodide.mjs";
        const lockFileURL = "{site.url}pyodide/pyodide-lock.json";
        const packages = ["numpy", "{site.url}{wheel.name}"];
        globalThis.answer = loadPyodide({{ lockFileURL, packages }}).then((pyodide) =>
          pyodide.runPythonAsync(`
            import rwkv_web
            engine = await rwkv_web.load()
            await engine.logits([1, 2, 3])
            engine.info.device
          `));
    """)
    cpu_page.goto(site.publish(tmp_path) + "/")
    assert cpu_page.evaluate("answer") == "WebAssembly relaxed SIMD"
