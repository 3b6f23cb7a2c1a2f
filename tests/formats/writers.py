"""Other tools' files, made from BlinkDL's tensors without any of the code under test."""

import json
import re
import struct

import gguf
import numpy as np
from safetensors.numpy import save_file

FACTOR_7 = re.compile(r"\.att\.[wavg][12]$")
FACTOR_6 = re.compile(r"\.att\.time_(maa|decay)_w[12]$")


def layers_of(weights):
    return sum(name.endswith("ln1.weight") for name in weights)


def save_plain(weights, path, dtype=np.float32):
    save_file(
        {n: np.ascontiguousarray(t, dtype) for n, t in weights.items()}, path, {"format": "pt"}
    )
    return path


def save_shards(weights, folder, save=save_plain, stem="model", ending="safetensors"):
    placed = {}
    for number in range(3):
        name, names = f"{stem}-{number + 1:05}-of-00003.{ending}", list(weights)[number::3]
        save({key: weights[key] for key in names}, folder / name)
        placed |= dict.fromkeys(names, name)
    index = folder / f"{stem}.{ending}.index.json"
    index.write_text(json.dumps({"metadata": {}, "weight_map": placed}))
    return index


def as_web_rwkv(weights, old=False):
    result = {}
    gated = "blocks.0.att.gate.weight" in weights
    for name, tensor in weights.items():
        if not old and gated and name.endswith(("time_decay", "time_faaaa")) and tensor.ndim == 1:
            tensor = np.repeat(tensor[:, None], weights["ln_out.bias"].size // tensor.size, 1)
        if FACTOR_6.search(name):
            tensor = tensor.swapaxes(0, 1) if old else tensor.swapaxes(-1, -2)
        elif not old and (FACTOR_7.search(name) or name.endswith("time_state")):
            tensor = tensor.swapaxes(-1, -2)
        result[name.replace("time_faaaa", "time_first").replace("time_maa", "time_mix")] = tensor
    return result


def as_transformers(weights):
    def rename(name):
        name = name.replace("emb.", "embeddings.").replace("ln0", "pre_ln")
        name = name.replace(".att.", ".attention.").replace(".ffn.", ".feed_forward.")
        for word in ("key", "value", "receptance", "gate"):
            name = re.sub(f"time_mix_{word[0]}$", f"time_mix_{word}", name)
        return name if name == "head.weight" else f"rwkv.{name}"

    return {rename(name): tensor for name, tensor in weights.items()}


def as_fla(weights, fused=False):
    result = {
        "model.embeddings.weight": weights["emb.weight"],
        "lm_head.weight": weights["head.weight"],
    }
    for end in ("weight", "bias"):
        result[f"model.norm.{end}"] = weights[f"ln_out.{end}"]
        result[f"model.layers.0.pre_norm.{end}"] = weights[f"blocks.0.ln0.{end}"]
    for layer in range(layers_of(weights)):
        old = block_of(weights, layer)
        new = _fla_7(old, fused) if "att.r_k" in old else _fla_6(old)
        new["attn.o_proj.weight"] = old["att.output.weight"]
        new["ffn.value.weight"] = old["ffn.value.weight"]
        for theirs, ours in [
            ("attn_norm", "ln1"),
            ("ffn_norm", "ln2"),
            ("attn.g_norm", "att.ln_x"),
        ]:
            new |= {f"{theirs}.{end}": old[f"{ours}.{end}"] for end in ("weight", "bias")}
        result |= {f"model.layers.{layer}.{name}": tensor for name, tensor in new.items()}
    return result


def block_of(weights, layer):
    prefix = f"blocks.{layer}."
    return {n.removeprefix(prefix): t for n, t in weights.items() if n.startswith(prefix)}


def _fla_7(old, fused):
    new = {
        f"attn.{n[0]}_proj.weight": old[f"att.{n}.weight"] for n in ("receptance", "key", "value")
    }
    for name in "wavg":
        if f"att.{name}1" in old:
            new[f"attn.{name}_lora.lora.0.weight"] = old[f"att.{name}1"].T
            new[f"attn.{name}_lora.lora.2.weight"] = old[f"att.{name}2"].T
        if f"att.{name}0" in old:
            new[f"attn.{name}_lora.lora.2.bias"] = old[f"att.{name}0"].ravel()
    shifts = {f"attn.x_{name}": old[f"att.x_{name}"] for name in "rwkvag"}
    new |= {"attn.x_x": np.stack([t.ravel() for t in shifts.values()])} if fused else shifts
    new |= {f"attn.{name}": old[f"att.{name}"].ravel() for name in ("k_k", "k_a")}
    new |= {"attn.r_k": old["att.r_k"], "ffn.x_k": old["ffn.x_k"].ravel()}
    return new | {"ffn.key.weight": old["ffn.key.weight"]}


def _fla_6(old):
    first = dict(zip("wkvrg", np.split(old["att.time_maa_w1"], 5, axis=1), strict=True))
    second = dict(zip("wkvrg", old["att.time_maa_w2"], strict=True))
    new = {
        "attn.x_proj.0.mu": old["att.time_maa_x"].ravel(),
        "attn.x_proj.0.linear.weight": np.vstack([first[name].T for name in "rwkvg"]),
        "attn.x_proj.2.weight": np.hstack([second[name].T for name in "rwkvg"]),
        "attn.x_bias": np.stack([old[f"att.time_maa_{name}"].ravel() for name in "rwkvg"]),
        "attn.w_proj.linear.lora.0.weight": old["att.time_decay_w1"].T,
        "attn.w_proj.linear.lora.2.weight": old["att.time_decay_w2"].T,
        "attn.w_proj.linear.lora.2.bias": old["att.time_decay"].ravel(),
        "attn.bonus": old["att.time_faaaa"],
    }
    for name in ("receptance", "key", "value", "gate"):
        new[f"attn.{name[0]}_proj.linear.weight"] = old[f"att.{name}.weight"]
    for name in ("key", "receptance"):
        new[f"ffn.{name}.mu"] = old[f"ffn.time_maa_{name[0]}"].ravel()
        new[f"ffn.{name}.linear.weight"] = old[f"ffn.{name}.weight"]
    return new


def as_llamacpp(weights, rescale=0, fused=True):
    result = {"token_embd.weight": weights["emb.weight"], "output.weight": weights["head.weight"]}
    for end in ("weight", "bias"):
        result[f"output_norm.{end}"] = weights[f"ln_out.{end}"]
        result[f"token_embd_norm.{end}"] = weights[f"blocks.0.ln0.{end}"]
    norms = {"ln1": "attn_norm", "ln2": "attn_norm_2", "att.ln_x": "time_mix_ln"}
    for layer in range(layers_of(weights)):
        old, new = block_of(weights, layer), {}
        pattern, order = ("att.x_", "rwkvag") if "att.r_k" in old else ("att.time_maa_", "wkvrg")
        if fused:
            new["time_mix_lerp_fused.weight"] = np.stack([old.pop(pattern + n) for n in order])
        for name, tensor in old.items():
            stem, _, end = name.rpartition(".")
            if stem in norms:
                new[f"{norms[stem]}.{end}"] = tensor
            elif stem != "ln0":
                if FACTOR_6.search(f".{name}") or FACTOR_7.search(f".{name}"):
                    tensor = tensor.swapaxes(-1, -2)
                elif tensor.ndim == 3 or name == "att.r_k":
                    tensor = tensor.ravel()
                if rescale and name in ("att.output.weight", "ffn.value.weight"):
                    tensor = tensor / 2 ** (layer // rescale)
                name = re.sub(r"time_maa_(w\d)", r"\1", name.removesuffix(".weight"))
                name = re.sub(r"time_maa_|x_", "lerp_", name).replace("time_faaaa", "first")
                name = name.replace("time_", "").replace("att.", "time_mix_")
                new[name.replace("ffn.", "channel_mix_") + ".weight"] = tensor
        result |= {f"blk.{layer}.{name}": tensor for name, tensor in new.items()}
    return result


def save_gguf(weights, path, *, rescale=0, fused=True, quant=None, tokens=None, architecture=None):
    """`tokens` is a list of (escaped text, token type)."""
    heads = weights.get("blocks.0.att.r_k", weights.get("blocks.0.att.time_faaaa"))
    version = 7 if "blocks.0.att.r_k" in weights else 6
    writer = gguf.GGUFWriter(path, architecture or f"rwkv{version}")
    writer.add_block_count(layers_of(weights))
    writer.add_wkv_head_size(heads.shape[1])
    writer.add_rescale_every_n_layers(rescale)
    if tokens:
        writer.add_tokenizer_model("rwkv")
        writer.add_token_list([text for text, _ in tokens])
        writer.add_token_types([kind for _, kind in tokens])
    for name, tensor in as_llamacpp(weights, rescale, fused).items():
        tensor = np.ascontiguousarray(tensor, np.float32)
        if quant is not None and re.search(r"(key|value|receptance|output)\.weight", name):
            writer.add_tensor(name, gguf.quants.quantize(tensor, quant), raw_dtype=quant)
        else:
            writer.add_tensor(name, tensor)
    return finish_gguf(writer, path)


def finish_gguf(writer, path):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def as_rwkvcpp(weights):
    version_5 = "blocks.0.att.ln_x.bias" in weights and "blocks.0.att.time_mix_k" in weights
    result = {}
    for name, tensor in weights.items():
        if ".time_" in name:
            tensor = tensor.squeeze()
        if FACTOR_6.search(name) or FACTOR_7.search(name):
            tensor = tensor.swapaxes(-1, -2)
        elif name.endswith("time_faaaa"):
            tensor = tensor[..., None]
        elif name.endswith("time_first") and version_5:
            tensor = np.exp(tensor).reshape(-1, 1, 1)
        elif name.endswith("time_decay") and version_5:
            tensor = np.exp(-np.exp(tensor))
            per_channel = tensor.size == weights["ln_out.bias"].size
            tensor = tensor[..., None] if per_channel else tensor.reshape(-1, 1, 1)
        elif name.endswith("time_decay") and "blocks.0.att.time_maa_x" in weights:
            tensor = tensor.reshape(*weights["blocks.0.att.time_faaaa"].shape, 1)
        elif name.endswith("time_decay"):
            tensor = -np.exp(tensor)
        elif ".att.x_" in name:
            tensor = np.concatenate([weights[name[:-1] + letter] for letter in "rwkvag"])
            name = name[:-1] + "rwkvag"
        result[name] = tensor
    return result


def save_rwkvcpp(weights, path, quant=None, version=101):
    """`quant` is one of gguf's types, for the projections."""
    numbers = {"Q4_0": 2, "Q4_1": 3, "Q5_0": 7, "Q5_1": 8, "Q8_0": 9}
    parts = [
        b"fmgg",
        struct.pack("<5i", version, *weights["emb.weight"].shape, layers_of(weights), 0),
    ]
    for name, tensor in as_rwkvcpp(weights).items():
        kind, data = 0, np.ascontiguousarray(tensor, np.float32)
        if quant is not None and re.search(r"(key|value|receptance|output)\.weight", name):
            kind, data = numbers[quant.name], gguf.quants.quantize(data, quant)
        sizes = (tensor.ndim, len(name), kind, *tensor.shape[::-1])
        parts += [struct.pack(f"<{len(sizes)}i", *sizes), name.encode(), data.tobytes()]
    path.write_bytes(b"".join(parts))
    return path


def save_rwkv7c(weights, path, short=False, half=False):
    """With DeepEmbed, also `path` + ".extra"."""
    deep = "blocks.0.ffn.s1" in weights
    vocab, width = weights["emb.weight"].shape
    sizes = [int(half), weights["blocks.0.att.r_k"].shape[1], width, layers_of(weights), vocab]
    sizes += [weights[f"blocks.1.att.{name}1"].shape[1] for name in "wagv"]
    sizes += [] if short else [deep, 0, weights["blocks.0.ffn.s1"].shape[1] if deep else 0]
    names = ["emb.weight", "blocks.0.ln0.weight", "blocks.0.ln0.bias"]
    for layer in range(layers_of(weights)):
        att = "x_r x_w x_k x_v x_a x_g w0 r_k w1 w2 a1 a2 a0 g1 g2"
        if layer > 0:
            att += " v2 v1 v0"
        att += " k_k k_a receptance.weight key.weight value.weight output.weight"
        att += " ln_x.weight ln_x.bias"
        ffn = "x_k key.weight value.weight"
        if deep:
            ffn += " s1 s2 s0 s_emb_x.weight"
        block = ["ln1.weight", "ln1.bias", "ln2.weight", "ln2.bias"]
        block += [f"att.{name}" for name in att.split()] + [f"ffn.{name}" for name in ffn.split()]
        names += [f"blocks.{layer}.{name}" for name in block]
    names += ["ln_out.weight", "ln_out.bias", "head.weight"]

    def joined(names):
        return b"".join(weights[name].astype("<f2" if half else "<f4").tobytes() for name in names)

    path.write_bytes(b"rwkv7.c\0" + struct.pack(f"<{len(sizes)}i", *sizes) + joined(names))
    if deep:
        tables = [f"blocks.{layer}.ffn.s_emb.weight" for layer in range(layers_of(weights))]
        path.with_name(path.name + ".extra").write_bytes(joined(tables))
    return path
