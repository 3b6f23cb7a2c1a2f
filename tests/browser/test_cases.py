"""Logits through the JavaScript client: in Chromium on both back ends, and in Firefox."""

import numpy as np
import pytest

from tests.support.cases import outside_cases
from tests.support.kernels import awkward_weights
from tests.support.oracle import official_logits
from tests.support.running import distance, some_tokens
from tests.support.weights import save_pth

CPU = ("client", "cpu")
WEBGPU = ("client", "webgpu")
FIREFOX = ("firefox_client", "webgpu")

# The native tests run every case. What can differ here is each reader in Pyodide, and each
# browser's kernels, so the rest of the matrix runs only with `--full`.
CASES_BY_DEFAULT = {
    CPU: ["random-v4-hf", "random-v6-lora", "random-v7-gguf-Q8_0", "cpp-7v0-FP16-upstream"],
    WEBGPU: ["random-v6-state"],
}
VERSIONS_BY_DEFAULT = {CPU: ["5.1", "7a"], WEBGPU: ["7"], FIREFOX: ["7"]}
# The width and the head size of each version's random model.
SIZES = {"4": (70, 0), "5.1": (18, 6), "6": (72, 24), "7": (42, 14), "7a": (48, 16)}

LOGITS = """
await engine.load(options);
const rows = [];
for (const chunk of [undefined, 1]) {
  rows.push([...(await engine.logits(tokens, { all: true, chunk }))]);
}
return [engine.info.backend, rows];
"""


def each_way(values, by_default):
    """Parameters for every browser and back end, with each of the named `values`."""
    params = []
    for way in (CPU, WEBGPU, FIREFOX):
        for name, value in values.items():
            marks = [] if name in by_default.get(way, []) else [pytest.mark.full]
            params.append(pytest.param(*way, value, id="-".join([*way, name]), marks=marks))
    return params


@pytest.fixture
def script(request, fixture):
    return request.getfixturevalue(fixture)


def prefill_and_decode(script, backend, tokens, **options):
    used, rows = script(LOGITS, options={"backend": backend, **options}, tokens=list(tokens))
    assert used == backend
    return np.array(rows, np.float32).reshape(2, len(tokens), -1)


def published(site, model):
    """A folder goes as the list of its files."""
    if model.is_dir():
        return [site.publish(path) for path in sorted(model.iterdir())]
    return site.publish(model)


@pytest.mark.parametrize(
    ("fixture", "backend", "case"),
    each_way({case.name: case for case in outside_cases()}, CASES_BY_DEFAULT),
)
def test_outside_case(script, site, backend, case):
    options = {"model": published(site, case.model)}
    if case.lora:
        options["lora"] = [{"source": site.publish(case.lora), "alpha": case.lora_alpha}]
    if case.state:
        options["state"] = site.publish(case.state)
    for got in prefill_and_decode(script, backend, case.tokens, **options):
        assert case.error(got) <= case.tolerance


@pytest.mark.parametrize(
    ("fixture", "backend", "version"),
    each_way({version: version for version in SIZES}, VERSIONS_BY_DEFAULT),
)
def test_a_random_model_matches_the_official_package(script, site, tmp_path, backend, version):
    weights = awkward_weights(version, *SIZES[version])
    tokens = some_tokens(70)
    model = site.publish(save_pth(weights, tmp_path / "model.pth"))
    for got in prefill_and_decode(script, backend, tokens, model=model):
        assert distance(got, official_logits(weights, tokens)) < 1e-5
