"""Adapters, tuned states and saved models through the JavaScript client, on both back ends."""

import numpy as np
import pytest

from tests.support.adapters import (
    keyed,
    merged,
    random_pairs,
    random_state,
    save_peft,
    save_st,
    trained_further,
)
from tests.support.oracle import official_logits, relative_error
from tests.support.weights import random_weights, save_pth

TOKENS = [3, 141, 59, 26, 5]
HALF = 7e-4  # a merged matrix is rounded to f16
BASE, STATE = random_weights("7"), random_state()
PAIRS, WHOLE = random_pairs(BASE), trained_further(BASE, r"ln|\.w[012]")
HELPERS = """
    const logits = async () => Array.from(await engine.logits(tokens));
    const blob = async (url) => (await fetch(url)).blob();
    const failure = (promise) => promise.then(() => null, ({ code, message }) => [code, message]);
"""


@pytest.fixture(scope="module")
def files(site, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters")
    peft = site.publish(save_peft(folder / "peft", PAIRS, {"r": 4, "lora_alpha": 6}))
    paths = {
        "model": save_pth(BASE, folder / "base.pth"),
        "source": save_pth(keyed(PAIRS) | WHOLE, folder / "lora.pth", "f32"),
        "narrow": save_st(keyed(random_pairs(random_weights("7", width=32))), folder / "narrow.st"),
        "state": save_st(STATE, folder / "tuned.state"),
    }
    return {
        "weights": site.publish(folder / "peft" / "adapter_model.safetensors"),
        "peft": peft,
        **{name: site.publish(path) for name, path in paths.items()},
    }


@pytest.fixture(params=["cpu", pytest.param("webgpu", marks=pytest.mark.full)])
def js(request, client, files):
    def run(body, **more):
        return client(HELPERS + body, backend=request.param, tokens=TOKENS, **files | more)

    return run


def error(logits, weights, state=None):
    return relative_error(logits, official_logits(weights, TOKENS, state)[-1])


def test_a_lora_for_each_request(js):
    seen = js("""
        await engine.load({ model, backend });
        const lora = await engine.loadLora({ source: weights, alpha: 6, strength: 0.5 });
        const [adapted, plain, run] = await Promise.all([
          engine.logits(tokens, { lora }), logits(), engine.run({ tokens, lora }),
        ]);
        const greedy = { max_tokens: 1, temperature: 0, lora };
        const messages = [{ role: "user", content: "a" }];
        await engine.chat.completions.create({ messages, ...greedy });
        const request = { prompt: tokens, logprobs: 0, ...greedy };
        const { choices } = await engine.completions.create(request);
        const { loss } = await engine.evaluate({ examples: [{ tokens: [...tokens, 7] }], lora });
        const refused = [
          await failure(engine.logits(tokens, { state: run.state })),
          await failure(engine.loadLora({ source, alpha: 8 })),
        ];
        await engine.unloadLora(lora);
        await engine.unloadLora(lora);
        refused.push(await failure(engine.logits(tokens, { lora })));
        const logprob = choices[0].logprobs.token_logprobs[0];
        return { lora, adapted: [...adapted], run: [...run.logits], plain, logprob, loss, refused };
    """)
    adapted = merged(BASE, PAIRS, 3)
    assert (seen["lora"]["alpha"], seen["lora"]["rank"]) == (6, 4)
    assert error(seen["adapted"], adapted) < HALF and error(seen["run"], adapted) < HALF
    assert error(seen["plain"], BASE) < HALF
    logits = official_logits(adapted, TOKENS)
    logprobs = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    assert seen["logprob"] == pytest.approx(logprobs[-1].max(), abs=1e-3)
    assert seen["loss"] == pytest.approx(-logprobs[range(5), [*TOKENS[1:], 7]].mean(), abs=1e-3)
    reasons = ["made by another model", "whole tensors", "has not unloaded"]
    for (code, message), reason in zip(seen["refused"], reasons, strict=True):
        assert code == "option" and reason in message


def test_an_adapter_is_added_weighted_and_removed(js):
    seen = js("""
        const base = { info: await engine.load({ model, backend }), logits: await logits() };
        const asked = await failure(engine.setLora([{ source }]));
        const added = await engine.setLora([{ source, alpha: 8 }]), info = engine.info;
        const refused = await failure(engine.setLora([{ source: narrow, alpha: 8 }]));
        const adapted = await logits();
        const same = await engine.setLora([{ source: await blob(source), alpha: 8 }]);
        const weighted = await engine.setLora([{ source, alpha: 2 }]), weaker = await logits();
        await engine.setLora([{ source, blend: [{ preset: "matrices", factor: 8 }, ["ffn", 0]] }]);
        const blended = await logits();
        await engine.setLora([]);
        const after = { info: engine.info, logits: await logits() };
        return {
          base, asked, added, info, refused, adapted, same, weighted, weaker, blended, after,
        };
    """)
    count = len(PAIRS) + len(WHOLE)
    about = {"name": "lora.pth", "alpha": 8, "strength": 1, "blend": None, "skipped": []}
    assert seen["asked"][0] == "lora-alpha"
    assert seen["info"]["lora"] == [about | {"tensors": count, "method": "LoRA"}]
    assert seen["added"] == {"changed": count, "tensors": count, "adapters": seen["info"]["lora"]}
    assert seen["refused"][0] == "file" and "another shape" in seen["refused"][1]
    assert (seen["same"]["changed"], seen["weighted"]["changed"]) == (0, len(PAIRS))
    assert error(seen["adapted"], merged(BASE, PAIRS, 8, WHOLE)) < HALF
    assert error(seen["weaker"], merged(BASE, PAIRS, 2, WHOLE)) < HALF
    attention = {name: pair for name, pair in PAIRS.items() if ".att." in name}
    assert error(seen["blended"], merged(BASE, attention, 8)) < HALF
    assert seen["after"] == seen["base"]


def test_pefts_config_is_found_beside_a_url_and_among_blobs(js):
    adapted, report = js("""
        const lora = [{ source: `${peft}/adapter_model.safetensors` }];
        await engine.load({ model, backend, lora });
        const blobs = [await blob(`${peft}/adapter_config.json`), await blob(weights)];
        return [await logits(), await engine.setLora([{ source: blobs }])];
    """)
    assert error(adapted, merged(BASE, PAIRS, 6)) < HALF
    assert report["changed"] == 0


def test_a_tuned_or_exported_state_is_where_sequences_start(js):
    name, tuned, blank, continued = js("""
        const { state: name } = await engine.load({ model, backend, state });
        const tuned = await logits();
        await engine.setState(null);
        const blank = await logits(), read = await engine.run({ tokens: tokens.slice(0, 3) });
        await engine.setState(new Blob([read.state]));
        return [name, tuned, blank, Array.from(await engine.logits(tokens.slice(3)))];
    """)
    assert name == "tuned.state"
    assert error(tuned, BASE, list(STATE.values())) < 2e-5
    assert max(error(blank, BASE), error(continued, BASE)) < 2e-5


def test_each_request_starts_from_its_own_state(js):
    tuned, blank, replies, expected, refused = js("""
        await engine.load({ model, backend });
        const own = await engine.loadState(state);
        const request = { prompt: tokens, max_tokens: 8, temperature: 0, logprobs: 1 };
        const write = async (state) =>
          (await engine.completions.create({ ...request, state })).choices[0].logprobs;
        const tuned = Array.from(await engine.logits(tokens, { state: own }));
        const replies = await Promise.all([write(own), write()]), blank = await logits();
        const refused = await failure(engine.loadState(source));
        const plain = await write();
        await engine.setState(state);
        return [tuned, blank, replies, [await write(), plain], refused];
    """)
    assert max(error(tuned, BASE, list(STATE.values())), error(blank, BASE)) < 2e-5
    found, alone = ([each["token_logprobs"] for each in pair] for pair in (replies, expected))
    assert found == [pytest.approx(each, abs=1e-4) for each in alone]
    assert found[0] != pytest.approx(found[1], abs=1e-2)
    assert refused[0] == "file"


@pytest.mark.full
@pytest.mark.parametrize("js", ["cpu", "webgpu"], indirect=True)
def test_a_saved_model_opens_from_the_browsers_storage(js):
    before, after, quant, progress = js("""
        await engine.load({ model, backend, state, quant: "int8", lora: [{ source, alpha: 8 }] });
        const before = await logits(), folder = await navigator.storage.getDirectory();
        const handle = await folder.getFileHandle("saved.safetensors", { create: true });
        let last;
        await engine.save(await handle.createWritable(), { onProgress: (now) => (last = now) });
        const file = await handle.getFile();
        const { quant } = await engine.load({ model: file, backend });
        const after = await logits();
        await engine.unload();
        await folder.removeEntry(handle.name);
        return [before, after, quant, [last.done, last.total, file.size]];
    """)
    assert before == after
    assert quant == "int8" and len(set(progress)) == 1


def test_the_fingerprint_outlasts_the_page(client, cpu_client, files):
    body = """const lora = [{ source, alpha: 8 }];
        return (await engine.load({ model, backend: "cpu", lora, state })).fingerprint"""
    assert client(body, **files) == cpu_client(body, **files)
