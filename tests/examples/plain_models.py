"""The Othello and 15-puzzle models, token by token in NumPy, sharing nothing with the package.

With `changed` false they are plain RWKV-7 and RWKV-6, which the official package can check.
"""

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def standardised(x, epsilon):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + epsilon)


def under(weights, prefix):
    return {
        name.removeprefix(prefix).removesuffix(".weight"): tensor.squeeze().astype(np.float64)
        for name, tensor in weights.items()
        if name.startswith(prefix)
    }


def norm(x, weights, name):
    return standardised(x, 1e-5) * weights[name] + weights[name + ".bias"]


def towards_previous(h):
    return np.vstack([0 * h[:1], h[:-1]]) - h


def othello_time_mix(h, p, first_values, changed):
    d, by_head = towards_previous(h), (len(h), *p["r_k"].shape)
    r, k, v = ((h + d * p[f"x_{name[0]}"]) @ p[name].T for name in ("receptance", "key", "value"))
    w = np.exp(-np.exp(-0.5) * sigmoid(p["w0"] + np.tanh((h + d * p["x_w"]) @ p["w1"]) @ p["w2"]))
    a = sigmoid(p["a0"] + (h + d * p["x_a"]) @ p["a1"] @ p["a2"]) * (2 if changed else 1)
    g = sigmoid((h + d * p["x_g"]) @ p["g1"]) @ p["g2"]
    kappa = (k * p["k_k"]).reshape(by_head)
    kappa /= np.linalg.norm(kappa, axis=-1, keepdims=True)
    k = k * (1 + (a - 1) * p["k_a"])
    if first_values:
        v += (first_values[0] - v) * sigmoid(p["v0"] + (h + d * p["x_v"]) @ p["v1"] @ p["v2"])
    first_values.append(v)
    r, k, v, w, a = (x.reshape(by_head) for x in (r, k, v, w, a * w if changed else a))

    y = np.empty(by_head)
    for head in range(by_head[1]):
        state = np.zeros((by_head[2], by_head[2]))  # [value, key]
        for t in range(len(h)):
            at = t, head
            state = state @ (np.diag(w[at]) - np.outer(kappa[at], kappa[at] * a[at]))
            state += np.outer(v[at], k[at])
            y[at] = state @ r[at]
    y = standardised(y, 64e-5).reshape(h.shape) * p["ln_x"] + p["ln_x.bias"]
    bonus = (r * k * p["r_k"]).sum(-1, keepdims=True) * v
    return ((y + bonus.reshape(h.shape)) * g) @ p["output"].T


def puzzle15_time_mix(h, p, _, changed):
    d, by_head = towards_previous(h), (len(h), *p["time_faaaa"].shape)
    lows = np.split(np.tanh((h + d * p["time_maa_x"]) @ p["time_maa_w1"]), 5, axis=1)
    x = {
        c: h + d * (p[f"time_maa_{c}"] + low @ up)
        for c, low, up in zip("wkvrg", lows, p["time_maa_w2"], strict=True)
    }
    r, k, v, g = (x[name[0]] @ p[name].T for name in ("receptance", "key", "value", "gate"))
    omega = p["time_decay"] + np.tanh(x["w"] @ p["time_decay_w1"]) @ p["time_decay_w2"]
    if changed:
        k *= np.exp(np.minimum(omega, 0))
    r, k, v, w = (x.reshape(by_head) for x in (r, k, v, np.exp(-np.exp(omega))))

    y = np.empty(by_head)
    for head in range(by_head[1]):
        state = np.zeros((by_head[2], by_head[2]))  # [key, value]
        for t in range(len(h)):
            at = t, head
            written = np.outer(k[at], v[at])
            y[at] = r[at] @ (state + p["time_faaaa"][head][:, None] * written)
            state = w[at][:, None] * state + written
    y = standardised(y, 64e-5).reshape(h.shape) * p["ln_x"] + p["ln_x.bias"]
    return (y * g * sigmoid(g)) @ p["output"].T


def channel_mix(h, p):
    d, gated = towards_previous(h), "receptance" in p
    k = (h + d * p["time_maa_k" if gated else "x_k"]) @ p["key"].T
    out = np.maximum(k, 0) ** 2 @ p["value"].T
    return out * sigmoid((h + d * p["time_maa_r"]) @ p["receptance"].T) if gated else out


def plain_logits(weights, tokens, time_mix, changed):
    top, shared = under(weights, ""), []
    x = norm(top["emb"][tokens], top, "blocks.0.ln0")
    for layer in range(sum(name.endswith("ln1.weight") for name in weights)):
        block = f"blocks.{layer}."
        att, ffn = under(weights, block + "att."), under(weights, block + "ffn.")
        x = x + time_mix(norm(x, top, block + "ln1"), att, shared, changed)
        x = x + channel_mix(norm(x, top, block + "ln2"), ffn)
    return norm(x, top, "ln_out") @ top["head"].T
