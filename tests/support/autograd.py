"""RWKV-5.2, 6 and 7 in plain PyTorch, which shares nothing with the engine, for their gradients.

The state is [heads, value, key], as in the papers and in RWKV-PEFT's files.
"""

import torch
from torch.nn import functional as F


def loss_of(weights, example, size):
    """The sum over the scored tokens. `weights` may hold `time_state` and `lora_A`, `lora_B`."""
    tokens = torch.tensor(example.tokens.astype(int))
    x, first_v = norm(weights["emb.weight"][tokens[:-1]], weights, "blocks.0.ln0"), None
    for layer in range(sum(name.endswith("ln1.weight") for name in weights)):
        block = within(weights, f"blocks.{layer}.")
        att, ffn = within(block, "att."), within(block, "ffn.")
        if "k_k" in att:
            out, first_v = time_mix_7(att, norm(x, block, "ln1"), size, first_v)
        else:
            out = time_mix_6(att, norm(x, block, "ln1"), size)
        x = x + out
        x = x + channel_mix(ffn, norm(x, block, "ln2"))
    scored = torch.tensor(example.scored[1:])
    logits = norm(x[scored], weights, "ln_out") @ weights["head.weight"].T
    return F.cross_entropy(logits, tokens[1:][scored], reduction="sum")


def time_mix_7(p, h, size, first_v):
    x = {c: shifted(p, h, c) for c in "rwkvag"}
    r, k, v = linear(p, "receptance", x["r"]), linear(p, "key", x["k"]), linear(p, "value", x["v"])
    w = torch.exp(
        -torch.exp(-F.softplus(-(p["w0"] + torch.tanh(x["w"] @ p["w1"]) @ p["w2"])) - 0.5)
    )
    a = torch.sigmoid(p["a0"] + x["a"] @ p["a1"] @ p["a2"])
    if first_v is None:
        first_v = v
    else:
        v = torch.lerp(v, first_v, torch.sigmoid(p["v0"] + x["v"] @ p["v1"] @ p["v2"]))
    kappa, k = F.normalize(heads(k * p["k_k"], size), dim=-1), k * (1 + (a - 1) * p["k_a"])
    r, w, k, v, a = (heads(each, size) for each in (r, w, k, v, a))
    y = group_norm(p, delta_rule(first_state(p, r), r, w, k, v, kappa, a)[0])
    y = y + ((r * k * p["r_k"]).sum(-1, keepdim=True) * v).flatten(1)
    return linear(p, "output", y * (torch.sigmoid(x["g"] @ p["g1"]) @ p["g2"])), first_v


def time_mix_6(p, h, size):
    if "time_maa_x" in p:
        low = torch.tanh(shifted(p, h, "x") @ p["time_maa_w1"]).unflatten(1, (5, -1))
        more = torch.einsum("tnr,nrc->ntc", low, p["time_maa_w2"])
        x = {c: shifted(p, h, c, each) for c, each in zip("wkvrg", more, strict=True)}
        w = p["time_decay"] + torch.tanh(x["w"] @ p["time_decay_w1"]) @ p["time_decay_w2"]
    else:
        x, w = {c: shifted(p, h, c) for c in "kvrg"}, p["time_decay"].flatten().expand_as(h)
    r, k, v = (heads(linear(p, n, x[n[0]]), size) for n in ("receptance", "key", "value"))
    y, _ = linear_attention(first_state(p, r), r, k, v, heads(w, size), p["time_faaaa"])
    return linear(p, "output", group_norm(p, y) * F.silu(linear(p, "gate", x["g"])))


def channel_mix(p, h):
    out = linear(p, "value", torch.relu(linear(p, "key", shifted(p, h, "k"))) ** 2)
    if "receptance.weight" in p:
        return out * torch.sigmoid(linear(p, "receptance", shifted(p, h, "r")))
    return out


def delta_rule(S, *inputs):
    ys = []
    for r, w, k, v, kappa, a in zip(*(each.unsqueeze(2) for each in inputs), strict=True):
        S = S * w - S @ kappa.mT @ (kappa * a) + v.mT @ k
        ys.append((S @ r.mT).squeeze(-1))
    return torch.stack(ys), S


def linear_attention(S, r, k, v, w, u):
    ys = []
    for t in range(len(r)):
        vk = v[t, :, :, None] * k[t, :, None]
        ys.append(((vk * u[:, None] + S) * r[t, :, None]).sum(-1))
        S = S * torch.exp(-torch.exp(w[t, :, None])) + vk
    return torch.stack(ys), S


def shifted(p, h, letter, more=0):
    previous = F.pad(h, (0, 0, 1, -1))
    if f"time_mix_{letter}" in p:
        return torch.lerp(previous, h, p[f"time_mix_{letter}"])
    return torch.lerp(h, previous, p.get(f"x_{letter}", p.get(f"time_maa_{letter}")) + more)


def linear(p, name, x):
    out = x @ p[f"{name}.weight"].T
    if f"{name}.lora_A" in p:
        return out + x @ p[f"{name}.lora_A"].T @ p[f"{name}.lora_B"].T
    return out


def norm(x, p, name):
    return F.layer_norm(x, x.shape[-1:], p[f"{name}.weight"], p[f"{name}.bias"])


def group_norm(p, y):
    return F.group_norm(y.flatten(1), y.shape[1], p["ln_x.weight"], p["ln_x.bias"], 64e-5)


def heads(x, size):
    return x.unflatten(1, (-1, size))


def first_state(p, r):
    return p.get("time_state", r.new_zeros(*r.shape[1:], r.shape[2]))


def within(weights, prefix):
    return {name.removeprefix(prefix): x for name, x in weights.items() if name.startswith(prefix)}


def tensors_of(arrays, dtype=torch.float64):
    """Vectors lose their leading ones."""
    tensors = {name: torch.tensor(array, dtype=dtype) for name, array in arrays.items()}
    return {
        name: x.flatten() if x.shape[:2] == (1, 1) and "time_state" not in name else x
        for name, x in tensors.items()
    }


def autograd(weights, trained, examples, size, lora_scale=1):
    """The summed loss, and its gradient by each array of `trained`."""
    leaves = {name: x.requires_grad_() for name, x in tensors_of(trained).items()}
    scaled = {name: x * lora_scale if "lora_B" in name else x for name, x in leaves.items()}
    loss = sum(loss_of(tensors_of(weights) | scaled, example, size) for example in examples)
    loss.backward()
    return loss.item(), {name: leaf.grad.numpy() for name, leaf in leaves.items()}
