"""A change either rejects and leaves the engine as it was, or resolves and takes effect."""

import pytest

from tests.support.adapters import keyed, random_pairs, random_state, save_st
from tests.support.weights import random_weights, save_pth

HELPERS = """
    const seen = async () => JSON.stringify([engine.info, [...(await engine.logits([3, 14]))]]);
    const change = {
      starter: (options) => engine.load({ backend, ...options }),
      load: (options) => engine.load({ model, backend, quant: "int8", ...options }),
      setLora: (options) => engine.setLora([{ source, alpha: 8 }], options),
      setState: (options) => engine.setState(state, options),
    }[name];
    const reset = () => engine.load({ model, backend });
    /** Whether the change was made, and whether its caller was told that it was. */
    async function attempt(options) {
      const told = await change(options).then(() => true, (reason) => {
        if (reason !== options.signal.reason) throw reason;
        return false;
      });
      const made = (await seen()) !== before;
      if (made) await reset();
      return [made, told];
    }
    await reset();
    const before = await seen();
"""


@pytest.fixture(scope="module")
def files(site, tmp_path_factory):
    folder, base = tmp_path_factory.mktemp("aborts"), random_weights("7")
    return {
        "model": site.publish(save_pth(base, folder / "base.pth")),
        "source": site.publish(save_pth(keyed(random_pairs(base)), folder / "lora.pth")),
        "state": site.publish(save_st(random_state(), folder / "tuned.state")),
    }


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        ("starter", "cpu"),
        ("load", "cpu"),
        ("setLora", "cpu"),
        pytest.param("setLora", "webgpu", marks=pytest.mark.full),
        pytest.param("starter", "webgpu", marks=pytest.mark.full),
        pytest.param("load", "webgpu", marks=pytest.mark.full),
    ],
)
def test_an_abort_on_the_first_or_last_progress_event_changes_nothing(client, files, name, backend):
    script = """
        const outcomes = [await attempt({})];
        for (const last of [false, true]) {
          const controller = new AbortController();
          const finalStage = backend === "cpu" ? "weights" : "kernels";
          const onProgress = ({ stage, done, total }) => {
            if (!last || (stage === finalStage && done === total)) controller.abort();
          };
          outcomes.push(await attempt({ signal: controller.signal, onProgress }));
        }
        return outcomes"""
    outcomes = client(HELPERS + script, name=name, backend=backend, **files)
    assert outcomes == [[True, True], [False, False], [False, False]]


@pytest.fixture(scope="module")
def overheard(client):
    """An engine of its own, which calls `heard` just before each of its worker's messages."""
    client("""
        const original = Object.getOwnPropertyDescriptor(Worker.prototype, "onmessage");
        globalThis.heard = () => {};
        Object.defineProperty(Worker.prototype, "onmessage", {
          set(receive) { original.set.call(this, (event) => (heard(), receive(event))) },
        });
        globalThis.overheard = await startEngine();
        Object.defineProperty(Worker.prototype, "onmessage", original);""")
    yield lambda body, **variables: client("const engine = overheard;" + body, **variables)
    client("await overheard.dispose()")


@pytest.mark.parametrize("name", ["load", "setLora", "setState"])
def test_the_caller_is_told_the_truth_whenever_an_abort_comes(overheard, files, name):
    script = """
        const outcomes = [];
        for (let messages = 1; !outcomes.at(-1)?.[1]; messages++) {
          const controller = new AbortController();
          let left = messages;
          heard = () => --left || controller.abort();
          outcomes.push(await attempt({ signal: controller.signal }));
        }
        return outcomes"""
    *aborted, last = overheard(HELPERS + script, name=name, backend="cpu", **files)
    assert aborted and all(outcome == [False, False] for outcome in aborted)
    assert last == [True, True]
