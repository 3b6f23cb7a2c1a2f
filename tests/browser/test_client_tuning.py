"""Tuning and evaluation through rwkv-web.js, and the backward kernels in Chromium."""

import json

import numpy as np
import pytest

from tests.support.cases import CASES_DIR
from tests.support.examples import binidx
from tests.support.oracle import relative_error
from tests.support.repeats import by_default

ROWS = [{"query": "Hello!", "response": "Ahoy!"}, {"text": "Some words."}, {"tokens": [1, 2, 3]}]
REFERENCE_CASES = json.loads((CASES_DIR / "tuning-cases.json").read_text()) if CASES_DIR else []


@pytest.fixture
def js(cpu_client):
    """Runs JavaScript with the starter model as `engine`, and ROWS as `examples`."""
    cpu_client("await engine.load()")
    return lambda body: cpu_client(body, examples=ROWS)


@pytest.mark.parametrize("backend", by_default(["cpu"], among=["cpu", "webgpu"]))
@pytest.mark.parametrize("case", REFERENCE_CASES, ids=lambda case: case["name"])
def test_the_losses_of_another_trainer(client, site, case, backend):
    got = client(
        """await engine.load({ model, backend });
        const examples = of.examples.map((tokens) => ({ tokens: Uint32Array.from(tokens) }));
        const { losses } = await engine.tune({
          examples, steps: of.losses.length, batch: examples.length, warmup: 0, clip: 0,
          learningRate: of.learning_rate, finalLearningRate: of.learning_rate });
        return losses;""",
        model=site.publish(CASES_DIR / case["model"]),
        backend=backend,
        of=case,
    )
    assert (
        relative_error(got[0] - np.array(got), case["losses"][0] - np.array(case["losses"])) < 1e-3
    )


@pytest.mark.parametrize(
    ("backend", "version"),
    by_default([("cpu", "7"), ("card", "7")], among=[("cpu", "7"), ("webgpu", "6"), ("card", "7")]),
)
def test_each_backward_kernel_matches_its_reference(python, backend, version):
    errors = python(
        "from tests.support.gradients import kernel_errors\n"
        "await kernel_errors(backend, version, 42, 14)",
        backend=backend,
        version=version,
    )
    assert len(errors) > 30 and max(errors.values()) < 1e-5


@pytest.mark.parametrize("method", ["state", "lora"])
def test_a_runs_file_lowers_the_loss(js, method):
    steps, losses, before, after = js(f"""
        const steps = [];
        const before = await engine.evaluate({{ examples }});
        const onStep = (step) => steps.push(step);
        const run = await engine.tune({{ examples, method: "{method}", steps: 12, onStep }});
        if (run.method === "lora") await engine.setLora([{{ source: run.file }}]);
        const state = run.method === "state" ? await engine.loadState(run.file) : undefined;
        return [steps, run.losses, before, await engine.evaluate({{ examples, state }})];""")
    assert [(step["step"], step["loss"]) for step in steps] == list(enumerate(losses, 1))
    assert before["loss"] == pytest.approx(losses[0], rel=1e-5) and before["tokens"] == 26
    assert after["loss"] < before["loss"] - 1 and after["bitsPerByte"] < before["bitsPerByte"]


def test_two_steps_on_webgpu_give_the_losses_of_the_cpu(client):
    on_cpu, on_webgpu = client("""
        const results = [];
        for (const backend of ["cpu", "webgpu"]) {
          await engine.load({ backend });
          const examples = [{ text: "Ahoy!" }];
          const pairs = [{ prompt: [72, 105], chosen: Uint32Array.of(33, 10), rejected: [63] }];
          const steps = [];
          const { losses, preference, advice } = await engine.tune({
            examples: pairs, heldOut: pairs, beta: 0.5, steps: 2, heldOutEvery: 2,
            ordinary: examples, ordinaryLimit: 100, onStep: (step) => steps.push(step) });
          const ordinary = await engine.tune({ examples, steps: 2 });
          results.push({ losses: [...ordinary.losses, ...losses], preference, advice, steps });
        }
        return results;""")
    assert on_webgpu["losses"] == pytest.approx(on_cpu["losses"], rel=1e-3)
    for result in (on_cpu, on_webgpu):
        first, second, first_of_pairs, second_of_pairs = result["losses"]
        assert second < first and second_of_pairs < first_of_pairs == pytest.approx(np.log(2))
        report = result["preference"]
        assert [each["heldOut"]["leading"] for each in report["measurements"]] == [0.5, 1]
        assert report["before"]["ordinaryLoss"] == pytest.approx(first, rel=1e-4)
        assert report["tooFew"] and result["steps"][-1]["preference"] == report
        (advice,) = result["advice"]
        assert advice["details"] == {"prompts": 1, "needed": 10} and advice["messageParts"]


def test_binidx_and_several_texts(cpu_client, site, tmp_path):
    for name, data in zip(("d.bin", "d.idx"), binidx([b"One\0", b"Two\0"]), strict=True):
        (tmp_path / name).write_bytes(data)
    folder = site.publish(tmp_path)
    previews = cpu_client(
        """await engine.load();
        const fetched = async (name) => (await fetch(`${folder}/${name}`)).blob();
        const inputs = [
          `${folder}/d.bin`,
          `${folder}/d`,
          [await fetched("d.idx"), await fetched("d.bin")],
          [new File(["Two"], "b.txt"), new File(["One"], "a.txt")],
        ];
        return Promise.all(inputs.map((examples) => engine.previewExamples({ examples })));""",
        folder=folder,
    )
    for preview in previews:
        assert [example["parts"][1]["text"] for example in preview["shown"]] == ["ne␃", "wo␃"]


def test_stop_resolves_and_an_abort_rejects(js):
    stopped, done, resumed, aborted = js("""
        const [stopping, aborting] = [new AbortController(), new AbortController()];
        const endless = { examples, steps: 1e6 };
        const run = await engine.tune({
          ...endless, stop: stopping.signal, onStep: () => stopping.abort() });
        const steps = run.losses.length + 2;
        const more = await engine.tune({ examples, steps, resume: run.saved });
        const aborted = await engine
          .tune({ ...endless, signal: aborting.signal, onStep: () => aborting.abort() })
          .catch((error) => error.name);
        await engine.load(); // It would wait for a run that went on.
        return [run.stopped, run.losses, more.losses, aborted];""")
    assert (stopped, aborted) == ("signal", "AbortError") and resumed[:-2] == done != []


@pytest.mark.full
def test_a_stop_does_not_wait_longer_as_the_run_goes_on(js):
    late = js("""
        const stopping = new AbortController();
        const onStep = ({ step }) => step === 300 && stopping.abort();
        const run = await engine.tune({ examples, steps: 1e6, stop: stopping.signal, onStep });
        return run.losses.length - 300;""")
    assert late < 50  # steps. With Pyodide's own scheduler, it is as many again.


def test_a_file_is_compared_with_the_unquantised_model(js):
    found = js("""
        await engine.load({ quant: "nf4" });
        const file = new Blob(examples.map((row) => JSON.stringify(row) + "\\r\\n"));
        return engine.evaluate({ examples: file, against: "unquantised" });""")
    assert found["examples"] == 3 and found["against"]["kl"] > 0


def test_mistakes_are_named_as_the_client_spells_them(js):
    errors = js("""
        const wrong = [{}, { examples, learning_rate: 1 }, { examples, learningRate: -1 },
          { examples, onStep: 1 }, { examples, resume: "a" }, { examples: [{ query: "a" }] }];
        return Promise.all(wrong.map((options) =>
          engine.tune(options).catch((error) => `${error.code}: ${error.message}`)));""")
    words = ["examples is missing", '"learning_rate"', "must be", "function", "Uint8Array", "[0]"]
    for error, word in zip(errors, words, strict=True):
        assert error.startswith("option: ") and word in error
