"""Adapters that the peft package writes, against what it computes with them."""

import json
import warnings

import peft
import pytest
import torch
import transformers

import rwkv_web
from rwkv_web import FileError, LoraAlphaError
from tests.support.adapters import keyed, random_pairs
from tests.support.oracle import official_logits, relative_error
from tests.support.repeats import by_default
from tests.support.weights import random_weights, save_pth

TOKENS = [5, 77, 149, 0, 31, 31, 102, 8, 64]
EXACT = 5e-5
LINEAR = ["key", "value", "receptance", "output"]

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")


def lora_config(**settings):
    return peft.LoraConfig(**{"r": 4, "lora_alpha": 6, "target_modules": LINEAR} | settings)


def miss_config(**settings):
    return peft.MissConfig(**{"r": 8, "target_modules": LINEAR} | settings)


METHODS = {
    "lora": lora_config,
    "patterns": lambda: lora_config(
        use_rslora=True, rank_pattern={"value": 3}, alpha_pattern={r"blocks\.1\..*key": 11}
    ),
    "saved modules and biases": lambda: lora_config(modules_to_save=["head", "ln2"], bias="all"),
    "tables": lambda: lora_config(target_modules=["embeddings", "emb", "head"]),
    "trainable tokens": lambda: lora_config(trainable_token_indices=[31, 149, 5]),
    "orthogonal": lambda: lora_config(init_lora_weights="orthogonal"),
    "pissa": lambda: lora_config(init_lora_weights="pissa"),
    "miss": miss_config,
    "miss, uneven": lambda: miss_config(r=7),
    "miss, mini": lambda: miss_config(init_weights="mini", mini_r=4),
    "miss, bat": lambda: miss_config(init_weights="bat"),
}


def transformers_model(folder):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "vocab_size": 150, "rescale_every": 0}
    model = transformers.RwkvForCausalLM(transformers.RwkvConfig(**sizes))
    nudge(model, 0.2)
    model.save_pretrained(folder)
    return model.eval()


def module_of(weights):
    """Layers under BlinkDL's names, which is what RWKV-PEFT hands to peft."""
    root = torch.nn.Module()
    for name, values in weights.items():
        parent, (*path, last) = root, name.split(".")
        for step in path:
            if not hasattr(parent, step):
                child = torch.nn.Module()
                if step == path[-1] and last == "weight" and values.ndim == 2:
                    child = torch.nn.Linear(*values.shape[::-1], bias=False)
                parent.add_module(step, child)
            parent = getattr(parent, step)
        setattr(parent, last, torch.nn.Parameter(torch.tensor(values)))
    return root


def nudge(model, deviation=0.05):
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter += deviation * torch.randn_like(parameter)
    return model


def trained(model, config):
    torch.manual_seed(1)
    return nudge(peft.get_peft_model(model, config)).eval()


def logits_of(model, tokens=TOKENS):
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].numpy()


def merged_weights(model):
    return {name: t.numpy() for name, t in model.merge_and_unload().state_dict().items()}


@pytest.mark.parametrize("method", METHODS)
async def test_on_a_model_that_transformers_runs(method, backend, load, tmp_path):
    base = transformers_model(tmp_path / "base")
    engine = await load(tmp_path / "base", backend, tokenizer="bytes")
    before = await engine.logits(TOKENS, all=True)
    assert relative_error(before, logits_of(base)) < EXACT

    model = trained(base, METHODS[method]())
    model.save_pretrained(tmp_path / "adapter")
    await engine.set_lora([{"source": tmp_path / "adapter"}])
    assert relative_error(await engine.logits(TOKENS, all=True), logits_of(model)) < EXACT
    assert relative_error(before, logits_of(model)) > 100 * EXACT
    assert engine.info.warnings == []


@pytest.mark.parametrize("version", by_default(["6"], ["5.2", "6", "7"]))
@pytest.mark.parametrize("method", ["lora", "pissa", "miss", "miss, bat"])
async def test_on_blinkdls_names_and_through_the_converter(method, version, load, tmp_path):
    weights = random_weights(version)
    base = save_pth(weights, tmp_path / "base.pth", "f32")
    model = trained(module_of(weights), METHODS[method]())
    model.save_pretrained(tmp_path / "adapter", safe_serialization=version != "6")
    expected = official_logits(merged_weights(model), TOKENS)
    lora = [{"source": tmp_path / "adapter"}]
    await rwkv_web.convert(base, tmp_path / "merged.pth", lora=lora)
    for engine in (await load(base, lora=lora), await load(tmp_path / "merged.pth")):
        assert relative_error(await engine.logits(TOKENS, all=True), expected) < EXACT


@pytest.mark.parametrize("method", ["saved modules and biases", "pissa", "miss, bat"])
async def test_a_whole_state_dict_with_the_adapter_inside(method, load, tmp_path):
    model = trained(transformers_model(tmp_path / "base"), METHODS[method]())
    torch.save(model.state_dict(), file := tmp_path / "final.pth")
    if "miss" not in method:
        with pytest.raises(LoraAlphaError, match="never merged"):
            await load(file)
    engine = await load(file, lora_alpha=6)
    assert relative_error(await engine.logits(TOKENS, all=True), logits_of(model)) < EXACT


@pytest.mark.parametrize("settings", [{}, {"trainable_token_indices": [150, 157]}])
async def test_tokens_that_transformers_added(settings, backend, load, tmp_path):
    base = transformers_model(tmp_path / "base")
    base.resize_token_embeddings(158, mean_resizing=False)
    model = trained(base, lora_config(**settings))
    model.save_pretrained(tmp_path / "adapter", save_embedding_layers=True)
    engine = await load(tmp_path / "base", backend, lora=[{"source": tmp_path / "adapter"}])
    tokens = [*TOKENS, 157, 150, 3]
    assert relative_error(await engine.logits(tokens, all=True), logits_of(model, tokens)) < EXACT


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (lambda: lora_config(use_dora=True), "DoRA"),
        (lambda: lora_config(lora_bias=True), "bias"),
        (lambda: lora_config(init_lora_weights="olora"), "OLoRA"),
        (lambda: lora_config(init_lora_weights="pissa_niter_2"), "randomised SVD"),
        (lambda: peft.LoHaConfig(r=2, target_modules=["key"]), "LOHA"),
        (lambda: peft.IA3Config(target_modules=["key"], feedforward_modules=[]), "IA3"),
        (lambda: peft.AdaLoraConfig(target_modules=["key"], total_step=1), "ADALORA"),
    ],
)
async def test_other_methods_are_refused_with_their_config_or_without(
    config, message, load, tmp_path
):
    weights = random_weights("7")
    with warnings.catch_warnings(action="ignore"):
        trained(module_of(weights), config()).save_pretrained(folder := tmp_path / "adapter")
    engine = await load(weights)
    with pytest.raises(FileError, match=message):
        await engine.set_lora([{"source": folder}])
    if message != "OLoRA":  # whose tensors are those of any LoRA
        alone = (folder / "adapter_model.safetensors").read_bytes()
        with pytest.raises(FileError, match=r"blocks\.0\.|PiSSA"):
            await engine.set_lora([{"source": alone, "alpha": 6}])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_config_with_no_name_and_a_byte_order_mark(encoding, load, tmp_path):
    weights = random_weights("7")
    model = trained(module_of(weights), METHODS["patterns"]())
    model.save_pretrained(folder := tmp_path / "adapter")
    text = (folder / "adapter_config.json").read_text()
    source = [text.encode(encoding), (folder / "adapter_model.safetensors").read_bytes()]
    engine = await load(weights, lora=[{"source": source, "alpha": 6}])
    expected = official_logits(merged_weights(model), TOKENS)
    assert relative_error(await engine.logits(TOKENS, all=True), expected) < EXACT

    source[0] = json.dumps(json.loads(text) | {"use_something_new": True}).encode(encoding)
    with pytest.raises(FileError, match="use_something_new"):
        await engine.set_lora([{"source": source}])


@pytest.mark.parametrize("encoding", ["utf-16-be", "utf-16-le", "utf-32", "gbk"])
async def test_a_config_in_another_encoding_is_refused_and_not_passed_over(
    encoding, load, tmp_path
):
    weights = random_weights("7")
    adapter = save_pth(keyed(random_pairs(weights)), tmp_path / "lora.pth")
    config = '{"peft_type": "LORA", "use_rslora": true, "note": "你好"}'.encode(encoding)
    with pytest.raises(FileError) as refusal:
        await load(weights, lora=[{"source": [adapter, config], "alpha": 6}])
    assert refusal.value.reason == "not-utf8"
