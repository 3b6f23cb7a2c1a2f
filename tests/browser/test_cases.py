"""Logits through the JavaScript client: in Chromium on both back ends, and in Firefox."""

import numpy as np
import pytest

from tests.support.cases import outside_cases
from tests.support.kernels import awkward_weights
from tests.support.oracle import official_logits
from tests.support.running import distance, some_tokens
from tests.support.weights import save_pth

pytestmark = pytest.mark.parametrize(
    ("fixture", "backend"), [("client", "cpu"), ("client", "webgpu"), ("firefox_client", "webgpu")]
)

LOGITS = """
await engine.load(options);
const rows = [];
for (const chunk of [undefined, 1]) {
  rows.push([...(await engine.logits(tokens, { all: true, chunk }))]);
}
return [engine.info.backend, rows];
"""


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


@pytest.mark.parametrize("case", outside_cases(), ids=lambda case: case.name)
def test_outside_case(script, site, backend, case):
    options = {"model": published(site, case.model)}
    if case.lora:
        options["lora"] = [{"source": site.publish(case.lora), "alpha": case.lora_alpha}]
    if case.state:
        options["state"] = site.publish(case.state)
    # A merged matrix is held as f16.
    for got in prefill_and_decode(script, backend, case.tokens, **options):
        assert case.error(got) <= (max(2e-3, case.tolerance) if case.lora else case.tolerance)


@pytest.mark.parametrize(
    ("version", "width", "head_size"),
    [("4", 70, 0), ("5.1", 18, 6), ("6", 72, 24), ("7", 42, 14), ("7a", 48, 16)],
)
def test_a_random_model_matches_the_official_package(
    script, site, tmp_path, backend, version, width, head_size
):
    weights, tokens = awkward_weights(version, width, head_size), some_tokens(70)
    model = site.publish(save_pth(weights, tmp_path / "model.pth"))
    for got in prefill_and_decode(script, backend, tokens, model=model):
        assert distance(got, official_logits(weights, tokens)) < 1e-5
