"""A LoRA for each request, against the official package run on weights that NumPy merged."""

import asyncio

import numpy as np
import pytest

from rwkv_web import FileError, Hook, OptionError, OutOfMemoryError
from rwkv_web.models.parameters import Matrix
from rwkv_web.runtime.lora_stack import MAX_OVERSIZED_STEPS
from tests.adapters.backends import for_versions, on_both_backends
from tests.support.adapters import PROJECTION, keyed, merged, random_pairs, random_state
from tests.support.cases import case_params
from tests.support.oracle import official_logits, relative_error
from tests.support.weights import VERSIONS, random_weights, save_safetensors

TOKENS = [5, 77, 149, 0, 31, 31, 102, 8, 64]
EXACT = 2e-5  # f32 throughout
BASE = random_weights("7", vocab=256)


@pytest.fixture
def saved(tmp_path):
    """Writes arrays to a new file."""

    def saved(tensors):
        path = tmp_path / f"file-{len(list(tmp_path.iterdir()))}.safetensors"
        return save_safetensors(tensors, path, "f32")

    return saved


async def reply(engine, max_tokens=12, prompt="Once upon a time", **options):
    """The likeliest text after the prompt."""
    result = await engine.completions.create(
        prompt=prompt, max_tokens=max_tokens, temperature=0, logit_bias={0: -100}, **options
    )
    return result.choices[0].text


def stacked_rank(engine):
    """How much room the back end has for LoRAs."""
    factors = engine.loaded.runner.backend.inference.model.trained_matrices
    return factors[0].rows if factors else 0


@for_versions(VERSIONS, on_webgpu=None)
async def test_loras_of_any_rank_and_matrices_share_a_batch(version, backend, load, saved):
    base = random_weights(version)
    engine = await load(base, backend)
    every_pairs = [
        random_pairs(base, PROJECTION, rank=4),
        random_pairs(base, r"^head\.weight|1\.ffn\.key\.weight", rank=3, seed=2),
    ]
    loras = [await engine.load_lora(saved(keyed(pairs)), 8, 0.5) for pairs in every_pairs]
    expected = [official_logits(merged(base, pairs, 4), TOKENS) for pairs in every_pairs]
    expected.append(official_logits(base, TOKENS))
    assert min(relative_error(each, expected[-1]) for each in expected[:-1]) > 0.01

    calls = [engine.logits(TOKENS, all=True, chunk=2, lora=lora) for lora in [*loras, None]]
    calls += [engine.logits(TOKENS, lora=lora) for lora in [*loras, None]]
    expected += [logits[-1] for logits in expected]
    for got, wanted in zip(await asyncio.gather(*calls), expected, strict=True):
        assert relative_error(got, wanted) < EXACT
    assert stacked_rank(engine) == 8


async def test_a_list_of_adapters_acts_as_one(load, saved):
    engine = await load(BASE)
    first, second = random_pairs(BASE, seed=1), random_pairs(BASE, rank=3, seed=2)
    entries = [
        {"source": saved(keyed(first)), "alpha": 8},
        {"source": saved(keyed(second)), "alpha": 8, "strength": 0.5},
    ]
    both = await engine.load_lora(entries)
    expected = official_logits(merged(merged(BASE, first, 8), second, 4), TOKENS)
    assert relative_error(await engine.logits(TOKENS, all=True, lora=both), expected) < EXACT
    with pytest.raises(OptionError, match="give each its alpha"):
        await engine.load_lora(entries, alpha=8)


async def test_a_negative_strength_takes_a_merged_adapter_off_for_one_request(load, saved):
    adapter = {"source": saved(keyed(random_pairs(BASE))), "alpha": 8}
    engine = await load(BASE, lora=[adapter])
    opposite = await engine.load_lora(**adapter, strength=-1)
    logits = await engine.logits(TOKENS, all=True, lora=opposite)
    assert relative_error(logits, official_logits(BASE, TOKENS)) < EXACT


async def test_the_benchmark_runs_with_a_lora(load, saved):
    engine = await load(BASE)
    lora = await engine.load_lora(saved(keyed(random_pairs(BASE))), 8)
    await engine.benchmark(4, 2, 1, lora=lora)
    assert stacked_rank(engine) >= lora.rank


@pytest.mark.parametrize("case", [each for each in case_params() if "v7-lora" in each.id])
async def test_the_reference_cases(case, backend, load):
    engine = await load(case.model, backend)
    lora = await engine.load_lora(case.lora, case.lora_alpha)
    assert case.error(await engine.logits(case.tokens, all=True, lora=lora)) < 1e-4


@on_both_backends
async def test_loading_and_using_loras_disturbs_no_reply(backend, load, saved):
    engine = await load(BASE, backend, tokenizer="bytes")
    files = [saved(keyed(random_pairs(BASE, seed=seed))) for seed in (1, 2, 3)]
    first = await engine.load_lora(files[0], 8)
    state = await engine.load_state(saved(random_state()))
    choices = [{}, {"lora": first}, {"lora": first, "state": state}]
    alone = [await reply(engine, 40, **options) for options in choices]
    assert len(set(alone)) == 3

    engine.service.cache.clear()
    replies = asyncio.gather(*(reply(engine, 40, **options) for options in choices))
    others = [await engine.load_lora(file, 8) for file in files[1:]]
    await asyncio.gather(*(reply(engine, 3, lora=lora) for lora in others))  # more slots too
    for lora in [first, *others]:
        await engine.unload_lora(lora)
    assert await replies == alone


async def test_more_loras_than_slots_take_turns(load, saved):
    engine = await load(BASE)
    file = saved(keyed(random_pairs(BASE)))
    loras = [await engine.load_lora(file, 8, strength / 10) for strength in range(20)]
    alone = [await engine.logits(TOKENS, lora=lora) for lora in loras]
    together = await asyncio.gather(*(engine.logits(TOKENS, chunk=1, lora=each) for each in loras))
    assert relative_error(together, alone) < EXACT
    assert relative_error(alone[0], await engine.logits(TOKENS)) < EXACT  # its strength is 0


@pytest.mark.quick
async def test_each_lora_has_its_own_prefix_cache_and_states(load, saved):
    engine = await load(BASE, tokenizer="bytes")
    files = [saved(keyed(random_pairs(BASE, seed=seed))) for seed in (1, 2)]
    first, second = [await engine.load_lora(file, 8) for file in files]
    messages = [{"role": "user", "content": "Hello there"}]

    async def cached_tokens(lora):
        result = await engine.chat.completions.create(messages=messages, max_tokens=1, lora=lora)
        return result.usage.prompt_tokens_details.cached_tokens

    assert [await cached_tokens(lora) for lora in (None, first, second)] == [0, 0, 0]
    assert all([await cached_tokens(lora) for lora in (None, first, second)])

    state = (await engine.run(TOKENS[:4], lora=first)).state
    whole = await engine.logits(TOKENS, lora=first)
    assert relative_error(await engine.logits(TOKENS[4:], state=state, lora=first), whole) < EXACT
    for other in (None, second):
        with pytest.raises(OptionError, match="made by another model"):
            await engine.logits(TOKENS[4:], state=state, lora=other)

    # What was stored with the same LoRA merged still serves, and the other way round.
    exported = await engine.export_chat_state(messages, lora=first)
    assert not await engine.import_chat_state(exported)
    assert await engine.import_chat_state(exported, lora=first)
    await engine.set_lora([{"source": files[0], "alpha": 8}])
    assert await engine.import_chat_state(exported)
    assert relative_error(await engine.logits(TOKENS[4:], state=state), whole) < EXACT


async def test_a_lora_outlives_changes_of_the_model_and_adds_to_them(load, saved):
    engine = await load(BASE)
    own, models = random_pairs(BASE), random_pairs(BASE, seed=2)
    lora = await engine.load_lora(saved(keyed(own)), 8)
    expected = official_logits(merged(BASE, own, 8), TOKENS)
    seen = []
    changes = [
        engine.set_state(None),
        engine.set_hooks([Hook("ffn.activation", seen.append)]),
        engine.set_hooks([]),
    ]
    for change in changes:
        await change
        assert relative_error(await engine.logits(TOKENS, all=True, lora=lora), expected) < EXACT
    assert seen
    await engine.set_state(None)
    assert relative_error(await engine.logits(TOKENS), official_logits(BASE, TOKENS)[-1]) < EXACT
    await engine.set_lora([{"source": saved(keyed(models)), "alpha": 4}])
    expected = official_logits(merged(merged(BASE, models, 4), own, 8), TOKENS)
    assert relative_error(await engine.logits(TOKENS, all=True, lora=lora), expected) < EXACT


async def test_evaluation_embeddings_and_tuning_with_a_lora(backend, load, saved):
    pairs, rows = random_pairs(BASE), [{"tokens": TOKENS}]
    engine, reference = await load(BASE, backend), await load(merged(BASE, pairs, 8))
    lora = await engine.load_lora(saved(keyed(pairs)), 8)
    loss = (await reference.evaluate(rows)).loss
    assert (await engine.evaluate(rows, lora=lora)).loss == pytest.approx(loss, rel=EXACT)
    assert (await engine.evaluate(rows)).loss != pytest.approx(loss, rel=1e-3)

    ours = await engine.embeddings.create(input=TOKENS, lora=lora)
    theirs = await reference.embeddings.create(input=TOKENS)
    assert relative_error(ours.data[0].embedding, theirs.data[0].embedding) < EXACT
    for method in ("state", "lora"):
        run = await engine.tune(rows, method=method, steps=3, lora=lora)
        expected = await reference.tune(rows, method=method, steps=3)
        assert run.losses == pytest.approx(expected.losses, rel=1e-3)


async def test_the_back_end_holds_only_what_is_in_use(load, saved):
    engine = await load(BASE)
    file = saved(keyed(random_pairs(BASE)))
    loras = [await engine.load_lora(file, alpha) for alpha in (1, 2, 3, 4)]
    assert stacked_rank(engine) == 0
    await asyncio.gather(*(engine.logits(TOKENS, chunk=1, lora=lora) for lora in loras))
    assert stacked_rank(engine) == 16
    tokens = [7] * (MAX_OVERSIZED_STEPS + 4)
    shrinking = await engine.logits(tokens, chunk=1, lora=loras[2])
    assert stacked_rank(engine) == 4
    assert relative_error(shrinking, await engine.logits(tokens, lora=loras[2])) < EXACT

    await engine.unload_lora(loras[2])
    await engine.unload_lora(loras[2])
    assert stacked_rank(engine) == 0
    for wrong in (loras[2], "poet.pth", await (await load(BASE)).load_lora(file, 1)):
        with pytest.raises(OptionError, match="that this engine has loaded"):
            await engine.logits(TOKENS, lora=wrong)


async def test_a_lora_that_does_not_fit_in_memory_fails_alone(load, saved, monkeypatch):
    engine = await load(BASE)
    lora = await engine.load_lora(saved(keyed(random_pairs(BASE))), 8)

    async def no_room(model):
        raise OutOfMemoryError("No room.")

    monkeypatch.setattr(engine.loaded.runner.backend, "compile", no_room)
    calls = [engine.logits(TOKENS, chunk=1, lora=each) for each in (None, lora)]
    plain, failure = await asyncio.gather(*calls, return_exceptions=True)
    assert isinstance(failure, OutOfMemoryError)
    assert relative_error(plain, official_logits(BASE, TOKENS)[-1]) < EXACT


async def test_what_cannot_run_beside_the_model_is_refused_with_the_reason(load, saved):
    engine = await load(BASE)
    pairs = keyed(random_pairs(BASE))
    longer = {name: np.tile(BASE[name], (2, 1))[:260] for name in ("emb.weight", "head.weight")}
    reasons = {
        r"whole tensors \(ln_out.bias": {"ln_out.bias": BASE["ln_out.bias"] + 1},
        "embeddings": keyed(random_pairs(BASE, r"^emb\.weight")),
        "adds tokens": longer,
    }
    for reason, more in reasons.items():
        with pytest.raises(OptionError, match=reason) as refusal:
            await engine.load_lora(saved(pairs | more), 8)
        assert refusal.value.reason == "unsupported"
    for value in (np.nan, 1e30):
        name = next(iter(pairs))
        with pytest.raises(FileError, match="not finite"):
            await engine.load_lora(saved(pairs | {name: np.full_like(pairs[name], value)}), 8)


# The model's own adapters, on a base whose file is quantised.


class Sink:
    def __init__(self):
        self.data = b""

    async def write(self, data):
        self.data += bytes(data)


async def bytes_of(engine):
    sink = Sink()
    await engine.save(sink)
    return sink.data


async def test_a_packed_base_stays_packed_and_is_saved_merged(backend, load, saved):
    weights = random_weights("7", width=128, layers=1, ffn=512)
    packed = await bytes_of(await load(weights, quant="nf4"))
    engine = await load(packed, backend)
    base_bytes = engine.info.weight_bytes
    tensors = engine.loaded.base.checkpoint.tensors
    decoded = {name: await tensors[name].floats() for name in weights}
    pairs = random_pairs(weights)
    option = [{"source": saved(keyed(pairs)), "alpha": 8}]
    expected = official_logits(merged(decoded, pairs, 8), TOKENS)

    await engine.set_lora(option)
    assert base_bytes < engine.info.weight_bytes < 1.2 * base_bytes
    assert relative_error(await engine.logits(TOKENS, all=True), expected) < 7e-4
    from_the_start = await load(packed, lora=option)
    assert from_the_start.info.fingerprint == engine.info.fingerprint
    assert from_the_start.loaded.runner.weights.factors

    again = await load(await bytes_of(engine))
    assert not any("lora" in each.name for each in again.loaded.runner.model.operands(Matrix))
    assert relative_error(await again.logits(TOKENS, all=True), expected) < 7e-4
    await engine.set_lora([])
    assert engine.info.weight_bytes == base_bytes


@pytest.mark.parametrize("method", ["state", "lora"])
async def test_tuning_and_requests_on_a_packed_base_with_an_adapter(method, backend, load, saved):
    packed = await bytes_of(await load(BASE, quant="int8"))
    option = [{"source": saved(keyed(random_pairs(BASE))), "alpha": 8}]
    engine = await load(packed, backend, lora=option)
    reference = await load(await bytes_of(engine))
    rows = [{"tokens": TOKENS}]

    async def figures(model):
        losses = [(await model.evaluate(rows)).loss]
        await model.tune(rows, method=method, steps=3, on_step=lambda s: losses.append(s.loss))
        lora = await model.load_lora(option[0]["source"], 4)
        return [*losses, (await model.evaluate(rows, lora=lora)).loss]

    assert await figures(engine) == pytest.approx(await figures(reference), rel=2e-3)
