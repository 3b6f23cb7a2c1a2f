"""Tuned states from each kind of file, against the official package started from them."""

import numpy as np
import pytest
import torch

import rwkv_web
from rwkv_web import FileError, IsStateError, OptionError, State
from rwkv_web.checkpoint.tuned_states import open_tuned_state
from rwkv_web.sources.source import UNNAMED
from tests.adapters.backends import for_versions
from tests.support.adapters import keyed, merged, random_pairs, random_shifts, random_state, save_st
from tests.support.oracle import OfficialModel, official_logits, relative_error
from tests.support.repeats import by_default
from tests.support.weights import VERSIONS, random_weights, save_pth, save_safetensors

TOKENS = [5, 77, 149, 0, 31, 31, 102]
STATE = random_state()


async def error_of(engine, weights, state=STATE):
    expected = official_logits(weights, TOKENS, list(state.values()))
    return relative_error(await engine.logits(TOKENS, all=True), expected)


@for_versions(VERSIONS[1:], on_webgpu="7")
async def test_each_file_in_its_own_orientation(version, backend, load, tmp_path):
    base = random_weights(version)
    engine = await load(base, backend)
    before, blank = await engine.logits(TOKENS), engine.info
    files = [
        save_pth(STATE, tmp_path / "trainer.pth", "f32"),
        save_safetensors(STATE, tmp_path / "copy.safetensors", "f32"),
        save_st(STATE, tmp_path / "converted.st"),
        save_st(STATE, tmp_path / "AI00.STATE"),
        save_pth(base | STATE, tmp_path / "merged.pth", "f32"),
    ]
    marks = set()
    for file in [*files, files[1].read_bytes()]:
        await engine.set_state(file)
        assert await error_of(engine, base) < 2e-5
        assert engine.info.state == getattr(file, "name", UNNAMED)
        marks.add(engine.info.fingerprint)
    assert len(marks) == 1 and blank.fingerprint not in marks

    await engine.set_state(None)
    assert engine.info == blank and blank.state is None
    np.testing.assert_array_equal(await engine.logits(TOKENS), before)


@pytest.mark.parametrize("version", ["5.2", "6", "7"])
async def test_a_state_inside_a_model_is_its_own(version, load, tmp_path):
    base, other = random_weights(version), random_state(seed=9)
    for file in (
        save_pth(base | STATE, tmp_path / "model.pth", "f32"),
        save_st(base | STATE, tmp_path / "model.st"),
        save_st(base | STATE, tmp_path / "old.st", old=True) if version == "6" else None,
    ):
        if file:
            engine = await load(file, state=save_pth(other, tmp_path / "other.pth", "f32"))
            assert await error_of(engine, base, other) < 2e-5
            await engine.set_state(None)
            assert await error_of(engine, base) < 2e-5
            assert engine.info.state == file.name
            assert await error_of(await load(base, state=file), base) < 2e-5


async def test_a_state_that_was_trained_with_an_adapter_comes_and_goes_with_it(load, tmp_path):
    base = random_weights("7")
    pairs = random_pairs(base)
    file = save_st(keyed(pairs) | STATE, tmp_path / "lora.st")
    engine = await load(base, lora=[{"source": file, "alpha": 8}])
    assert await error_of(engine, merged(base, pairs, 8)) < 2e-5
    await engine.set_lora([])
    assert await error_of(engine, base, {n: 0 * t for n, t in STATE.items()}) < 2e-5


@pytest.mark.parametrize("version", ["4", "7"])
async def test_an_exported_state_goes_on_where_it_stopped(version, backend, load):
    base = random_weights(version)
    engine = await load(base, backend)
    state = (await engine.run(TOKENS[:4])).state
    for given in (state, state.to_bytes()):
        await engine.set_state(given)
        logits = await engine.logits(TOKENS[4:], all=True)
        assert relative_error(logits, official_logits(base, TOKENS)[4:]) < 2e-5


async def test_a_state_that_does_not_fit_leaves_the_model_as_it_was(load, tmp_path):
    base = random_weights("7")
    engine = await load(base, state=save_pth(STATE, tmp_path / "good.pth", "f32"))
    info, (first, last) = engine.info, STATE
    for tensors, message in [
        (random_state(heads=8, size=8), "another shape.*8 heads of 8"),
        (random_state(layers=3), "another shape.*3 layers"),
        ({last: STATE[last]}, "not a whole tuned state"),
        (STATE | {first: STATE[first][0]}, "not a whole tuned state"),
        (STATE | {first: STATE[first] * np.nan}, "not finite"),
        (keyed(random_pairs(base)), "give it as `lora`"),
        (base, "holds no tuned state"),
    ]:
        with pytest.raises(FileError, match=message):
            await engine.set_state(save_pth(tensors, tmp_path / "bad.pth", "f32"))
    foreign = (await (await load(random_weights("6"))).run(TOKENS)).state
    for given in (foreign, foreign.to_bytes()):
        with pytest.raises(OptionError, match="RWKV-6"):
            await engine.set_state(given)
    assert engine.info == info
    assert await error_of(engine, base) < 2e-5


async def test_rwkv_4_has_none(load, tmp_path):
    with pytest.raises(FileError, match="RWKV-4 has no tuned states"):
        await load(random_weights("4"), state=save_pth(STATE, tmp_path / "state.pth"))


async def test_a_state_opens_without_a_model(tmp_path):
    state = await open_tuned_state(save_st(STATE, tmp_path / "a.state"))
    for name, tensor in state.tensors.items():
        np.testing.assert_array_equal(await tensor.floats(), STATE[name])


SHIFTS = random_shifts()


def from_full_state(weights, shifts=SHIFTS):
    model = OfficialModel(weights)
    state = model.tuned_state(list(STATE.values()))
    for name, shift in shifts.items():
        layer = int(name.split(".")[1])
        place_in_layer = 2 if "ffn" in name else 0
        state[3 * layer + place_in_layer] = torch.tensor(shift)
    return model.forward(TOKENS, state)[0]


@pytest.mark.parametrize("version", by_default(["6"], ["5.2", "6", "7"]))
async def test_trained_shifts_apply_wherever_they_are(version, backend, load, tmp_path):
    base = random_weights(version)
    pairs, full = random_pairs(base), STATE | SHIFTS
    wrapped = {f"model.{n}": t.reshape(1, 1, -1) if n in SHIFTS else t for n, t in full.items()}
    tuned, expected = save_pth(base | full, tmp_path / "tuned.pth", "f32"), from_full_state(base)
    engine = await load(base, backend)
    for file in (
        save_pth(wrapped, tmp_path / "s.pth", "f32"),
        save_st(full, tmp_path / "s.st"),
        tuned,
    ):
        await engine.set_state(file)
        assert relative_error(await engine.logits(TOKENS, all=True), expected) < 2e-5
    own = await load(tuned, backend)
    assert relative_error(await own.logits(TOKENS, all=True), expected) < 2e-5

    lora = [{"source": save_pth(keyed(pairs) | full, tmp_path / "lora.pth", "f32"), "alpha": 8}]
    logits = await (await load(base, backend, lora=lora)).logits(TOKENS, all=True)
    assert relative_error(logits, from_full_state(merged(base, pairs, 8))) < 2e-5


async def test_trained_shifts_are_saved_converted_and_replaced(load, tmp_path):
    base = random_weights("7")
    plain, tuned = (
        save_pth(weights, tmp_path / f"{len(weights)}.pth", "f32")
        for weights in (base, base | STATE | SHIFTS)
    )
    full, matrices = save_pth(STATE | SHIFTS, tmp_path / "full.pth", "f32"), tmp_path / "m.pth"
    save_pth(STATE, matrices, "f32")
    await (await load(plain, state=full)).save(saved := tmp_path / "saved.safetensors")
    await rwkv_web.convert(full, tmp_path / "full.state")
    cases = [(tuned, None), (plain, tmp_path / "full.state"), (saved, None), (plain, saved)]
    for number, (model, state) in enumerate([*cases, (tuned, matrices), (saved, matrices)]):
        expected = from_full_state(base, {} if state is matrices else SHIFTS)
        files = [tmp_path / f"{number}.{to}" for to in ("st", "saved", "own")]
        for file in files[:2]:
            await rwkv_web.convert(model, file, to=file.suffix[1:], state=state)
        await (await load(model, state=state)).save(files[2])
        for file in files:
            assert (
                relative_error(await (await load(file)).logits(TOKENS, all=True), expected) < 2e-5
            )

    with pytest.raises(OptionError, match="no place for a tuned state"):
        await rwkv_web.convert(save_pth(base | SHIFTS, tmp_path / "s.pth"), tmp_path / "s.gguf")
    with pytest.raises(IsStateError):
        await load(full)


async def test_a_state_with_more_than_can_be_applied(load, tmp_path):
    base = random_weights("7")
    engine, first = await load(base), next(iter(SHIFTS))
    for tensors, message in [
        (STATE | {first: SHIFTS[first]}, "another shape.*1 layers with a ts_state"),
        (STATE | random_shifts(width=32), "ts_state of 32 values"),
        (STATE | keyed(random_pairs(base)), r"receptance\.lora_A.*as `lora`"),
        (STATE | {"ln_out.weight": base["ln_out.weight"]}, r"ln_out\.weight.*as `lora`"),
    ]:
        with pytest.raises(FileError, match=message):
            await engine.set_state(save_pth(tensors, tmp_path / "bad.pth", "f32"))


async def test_a_state_with_a_damaged_header_is_called_damaged(load):
    engine = await load(random_weights("7"))
    data = (await engine.run(TOKENS)).state.to_bytes()
    for old, new in [(b"1.ffn.shift", b"1.ffn.shaft"), (b"[4, 16, 16]", b"[16, 4, 16]")]:
        with pytest.raises(OptionError, match="damaged: its array blocks"):
            await engine.logits(TOKENS, state=State.from_bytes(data.replace(old, new, 1)))


async def test_the_option_layout_reaches_a_state_however_it_is_given(load, tmp_path):
    base = random_weights("7")
    files = {
        "web-rwkv": save_st(STATE, tmp_path / "converted.safetensors"),
        "canonical": save_safetensors(STATE, tmp_path / "copy.safetensors", "f16"),
    }
    expected = official_logits(base, TOKENS, list(STATE.values()))
    for layout, file in files.items():
        with pytest.raises(OptionError, match="which way round"):
            await load(base, state=file)
        assert await error_of(await load(base, state=file, layout=layout), base) < 2e-5

        engine = await load(base)
        state = await engine.load_state(file, layout=layout)
        assert relative_error(await engine.logits(TOKENS, all=True, state=state), expected) < 2e-5
        await engine.set_state(file, layout=layout)
        assert await error_of(engine, base) < 2e-5

        await rwkv_web.convert(file, tmp_path / f"{layout}.pth", layout=layout)
        assert await error_of(await load(base, state=tmp_path / f"{layout}.pth"), base) < 2e-5
