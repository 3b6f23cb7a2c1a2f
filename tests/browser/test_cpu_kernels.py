"""The cpu back end's WebAssembly kernels in Chromium, against their NumPy twins."""

import pytest

from tests.support.browser import ROOT
from tests.support.cpu_kernels import ACTIVATIONS
from tests.support.kernels import AWKWARD, TYPES

both_builds = pytest.mark.parametrize("variant", ["simd", "relaxed-simd"])


@pytest.fixture
def check(python):
    def call(name, *arguments):
        code = """
            import inspect
            from tests.support import cpu_kernels
            result = getattr(cpu_kernels, name)(*arguments)
            await result if inspect.isawaitable(result) else result
        """
        return python(code, name=name, arguments=arguments)

    return call


@both_builds
@pytest.mark.parametrize(("version", "width", "head_size"), AWKWARD)
def test_each_stage_matches_its_twin(check, variant, version, width, head_size):
    errors = check("twin_errors", variant, version, width, head_size)
    assert len(errors) >= 5
    assert all(error < 1e-5 for error in errors.values()), errors


@both_builds
@pytest.mark.parametrize("name", TYPES)
def test_every_weight_type_multiplies_and_decodes(check, variant, name):
    errors = check("type_errors", variant, name)
    # Beside quantised weights activations have 16 bits, and the levels of NF4 and SF4 have 14.
    assert errors["product"] < (1e-6 if TYPES[name].block == 1 else 3e-4)
    assert errors["take"] < (2e-4 if name in ("NF4", "SF4") else 1e-6)


@both_builds
@pytest.mark.parametrize("name", ["BF16", "F16", "Q8_0", "Q4_K"])
def test_an_input_that_is_not_finite_shows_in_its_own_token_only(check, variant, name):
    kinds = ["not finite", "not finite", "zero", "finite"]
    assert check("unusual_inputs", variant, name) == [kinds, kinds]


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_are_right_from_tiny_to_saturated(check, name):
    assert check("activation_error", "simd", name) < 5e-6


@both_builds
@pytest.mark.parametrize("name", ["F16", "INT8", "NF4", "SF4"])
def test_encoders_write_the_same_bytes_as_numpy(check, variant, name):
    assert check("wrong_bytes", variant, name) == 0


@pytest.mark.parametrize("largest", [0x3C00, 0x6400, 0x7BFF], ids=["1", "1024", "65504"])
def test_f16_weights_are_held_exactly(check, largest):
    assert check("halves_survive", largest) is True


@pytest.mark.parametrize(
    ("version", "width", "head_size"), [("4", 70, 0), ("5.2", 18, 6), ("6", 72, 24), ("7", 42, 14)]
)
def test_a_hooked_model_matches_the_twins(check, version, width, head_size):
    assert check("model_error", version, width, head_size) < 1e-5


@pytest.mark.parametrize("name", ["F32", "F16", "BF16"])
def test_weights_that_are_not_finite_are_refused(check, name):
    assert check("refusal", name, "-65504", 7) is None
    for value, place in [("nan", 0), ("inf", 50), ("-inf", 104)]:
        assert "odd holds values that are not finite" in check("refusal", name, value, place)


def test_edits_are_merged(python):
    error = python("from tests.support.kernels import merge_errors\nawait merge_errors('cpu')")
    assert error < 1e-4


@pytest.mark.parametrize(("refused", "adapter"), [(1, "WebAssembly SIMD"), (2, "NumPy")])
def test_an_older_browser_gets_the_kernels_that_it_can_run(python, refused, adapter):
    code = """
        from types import SimpleNamespace
        from unittest import mock
        import rwkv_web
        from rwkv_web.backends.cpu.wasm.library import best_library

        answers = iter([False] * refused + [True])
        browser = SimpleNamespace(WebAssembly=SimpleNamespace(validate=lambda _: next(answers)))
        try:
            best_library.cache_clear()
            with mock.patch.dict("sys.modules", js=browser):
                best_library()
            async with await rwkv_web.load(backend="cpu") as engine:
                result = engine.info.adapter, len(await engine.logits([1, 2, 3])) > 0
        finally:
            best_library.cache_clear()
        result
    """
    assert python(code, refused=refused) == [adapter, True]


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
            engine.info.adapter
          `));
    """)
    cpu_page.goto(site.publish(tmp_path) + "/")
    assert cpu_page.evaluate("answer") == "WebAssembly relaxed SIMD"
