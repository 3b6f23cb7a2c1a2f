"""RWKV-7 for training in plain PyTorch. Parameters have the names of BlinkDL's checkpoints."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

VOCABULARY = 256
LAYERS = 3
WIDTH = 128
FFN_WIDTH = 192
HEAD_SIZE = 64
HEADS = WIDTH // HEAD_SIZE
RANK = 16
CHUNK = 32  # short enough that the product of a chunk's decays stays well inside float32


class Model(nn.Module):
    """The whole model, over bytes."""

    def __init__(self) -> None:
        super().__init__()
        self.emb = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.ModuleList(Block(layer) for layer in range(LAYERS))
        self.ln_out = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        nn.init.normal_(self.emb.weight, std=0.1)

    def forward(self, tokens: Tensor, scored: Tensor) -> Tensor:
        """The logits where the mask `scored` is true. Both are [rows, a multiple of CHUNK]."""
        x = self.emb(tokens)
        first_value = None
        for block in self.blocks:
            x, first_value = block(x, first_value)
        logits: Tensor = self.head(self.ln_out(x[scored]))
        return logits


class Block(nn.Module):
    """One layer. It passes on the first layer's value, which every later one mixes into its own."""

    def __init__(self, layer: int) -> None:
        super().__init__()
        self.ln0 = nn.LayerNorm(WIDTH) if layer == 0 else nn.Identity()
        self.ln1 = nn.LayerNorm(WIDTH)
        self.ln2 = nn.LayerNorm(WIDTH)
        self.att = TimeMix(layer)
        self.ffn = ChannelMix()

    def forward(self, x: Tensor, first_value: Tensor | None) -> tuple[Tensor, Tensor]:
        x = self.ln0(x)
        mixed, value = self.att(self.ln1(x), first_value)
        x = x + mixed
        return x + self.ffn(self.ln2(x)), value


class TimeMix(nn.Module):
    """The time mix. It is initialised to copy text, or a short run would not learn to recall.

    The key and receptance matrices start out equal. Keys read mostly the previous byte, and
    receptances mostly the current one. So a byte looks up whatever followed it before.
    """

    def __init__(self, layer: int) -> None:
        super().__init__()
        self.x_r, self.x_k, self.x_v = _channels(0.1), _channels(0.9), _channels(0.1)
        self.x_w, self.x_a, self.x_g = _channels(0.5), _channels(0.5), _channels(0.5)
        self.receptance, self.key, self.value, self.output = (
            nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4)
        )
        self.w0 = _channels(-6)
        self.w1, self.w2 = _low_rank()
        self.a0 = _channels(-2)
        self.a1, self.a2 = _low_rank()
        if layer > 0:
            self.v0 = _channels(0)
            self.v1, self.v2 = _low_rank()
        self.g1, self.g2 = _low_rank()
        self.k_k, self.k_a = _channels(1), _channels(0)
        self.r_k = nn.Parameter(torch.zeros(HEADS, HEAD_SIZE))
        self.ln_x = nn.GroupNorm(HEADS, WIDTH, eps=64e-5)

        with torch.no_grad():
            self.key.weight.copy_(self.receptance.weight)
            self.output.weight.mul_(0.1)
            self.g2.mul_(0.1).add_(2 / RANK)  # a gate near 1
            if layer == 0:  # decays from slow to quick, to hold the nearby bytes
                self.w0.copy_(torch.linspace(-5, 1, HEAD_SIZE).repeat(HEADS))
            else:  # one head for the current turn and one for the whole chat
                self.w0[..., :HEAD_SIZE] = -3.5
                self.w0[..., HEAD_SIZE:] = -7

    def forward(self, x: Tensor, first_value: Tensor | None) -> tuple[Tensor, Tensor]:
        change = _previous(x) - x
        for_r, for_w, for_k, for_v, for_a, for_g = (
            torch.addcmul(x, change, share)
            for share in (self.x_r, self.x_w, self.x_k, self.x_v, self.x_a, self.x_g)
        )
        receptance, key, value = self.receptance(for_r), self.key(for_k), self.value(for_v)
        log_decay = -math.exp(-0.5) * torch.sigmoid(self.w0 + torch.tanh(for_w @ self.w1) @ self.w2)
        rate = torch.sigmoid(self.a0 + for_a @ self.a1 @ self.a2)
        gate = torch.sigmoid(for_g @ self.g1) @ self.g2

        removal_key = functional.normalize(_heads(key * self.k_k), dim=-1).flatten(-2)
        key = key * (1 + (rate - 1) * self.k_a)
        if first_value is None:
            first_value = value
        else:
            share = torch.sigmoid(self.v0 + for_v @ self.v1 @ self.v2)
            value = torch.lerp(value, first_value, share)

        read = recurrence(receptance, log_decay, key, value, removal_key, rate)
        read = functional.layer_norm(read, [HEAD_SIZE], eps=self.ln_x.eps).flatten(-2)
        read = torch.addcmul(self.ln_x.bias, read, self.ln_x.weight)
        bonus = (_heads(receptance * key) * self.r_k).sum(-1, keepdim=True) * _heads(value)
        return self.output((read + bonus.flatten(-2)) * gate), first_value


class ChannelMix(nn.Module):
    """The feed-forward half of a layer."""

    def __init__(self) -> None:
        super().__init__()
        self.x_k = _channels(0.5)
        self.key = nn.Linear(WIDTH, FFN_WIDTH, bias=False)
        self.value = nn.Linear(FFN_WIDTH, WIDTH, bias=False)
        nn.init.zeros_(self.value.weight)

    def forward(self, x: Tensor) -> Tensor:
        hidden = torch.relu(self.key(torch.lerp(x, _previous(x), self.x_k)))
        mixed: Tensor = self.value(hidden.square())
        return mixed


def recurrence(
    receptance: Tensor,
    log_decay: Tensor,
    key: Tensor,
    value: Tensor,
    removal_key: Tensor,
    rate: Tensor,
) -> Tensor:
    """The state's read-out, [rows, time, heads, head size], from inputs of [rows, time, width].

    Dividing out the decay since the start of a chunk turns the steps inside it into one
    triangular system of equations. Only the loop over the chunks is then sequential.
    """
    rows = len(key)
    receptance, log_decay, key, value, removal_key, rate = (
        _chunks(x) for x in (receptance, log_decay, key, value, removal_key, rate)
    )
    log_total_decay = log_decay.cumsum(-2)  # since the start of the chunk
    total_decay = log_total_decay.exp()
    inverse_decay = (-log_total_decay).exp()
    probe = -removal_key * (log_total_decay - log_decay).exp()  # reads what a token will remove
    removal_key = removal_key * rate * inverse_decay
    key = key * inverse_decay
    receptance = receptance * total_decay

    # What each token removes is `from_state` times the chunk's first state, plus `from_chunk`.
    system = -(probe @ removal_key.mT).tril(-1)
    inverse = torch.linalg.solve_triangular(
        system, torch.eye(CHUNK), upper=False, unitriangular=True
    )
    from_state = inverse @ probe
    from_chunk = inverse @ (probe @ key.mT).tril(-1) @ value

    written = key.mT @ value
    chunk_decay = total_decay[..., -1:, :].mT
    states, removals = _scan(from_state, from_chunk, removal_key, written, chunk_decay)
    read = (
        receptance @ states
        + (receptance @ removal_key.mT).tril() @ removals
        + (receptance @ key.mT).tril() @ value
    )
    by_row: Tensor = read.view(-1, rows, HEADS, CHUNK, HEAD_SIZE).permute(1, 0, 3, 2, 4)
    return by_row.flatten(1, 2)


def _scan(
    from_state: Tensor, from_chunk: Tensor, removal_key: Tensor, written: Tensor, decay: Tensor
) -> tuple[Tensor, Tensor]:
    """Each chunk's first state, [key, value], and what each of its tokens removes."""
    state = torch.zeros_like(written[0])
    states, removals = [], []
    for by_state, by_chunk, keys, added, chunk_decay in zip(
        from_state, from_chunk, removal_key, written, decay, strict=True
    ):
        states.append(state)
        removals.append(torch.baddbmm(by_chunk, by_state, state))
        state = torch.baddbmm(state + added, keys.mT, removals[-1]) * chunk_decay
    return torch.stack(states), torch.stack(removals)


def _chunks(x: Tensor) -> Tensor:
    """[rows, time, width] as [chunks, rows × heads, CHUNK, head size]."""
    return (
        x.view(len(x), -1, CHUNK, HEADS, HEAD_SIZE)
        .permute(1, 0, 3, 2, 4)
        .flatten(1, 2)
        .contiguous()
    )


def _heads(x: Tensor) -> Tensor:
    return x.view(*x.shape[:-1], HEADS, HEAD_SIZE)


def _previous(x: Tensor) -> Tensor:
    """The token shift: each place gets the one before it, and the first gets zeros."""
    return functional.pad(x, (0, 0, 1, -1))


def _channels(value: float) -> nn.Parameter:
    """A parameter for each channel, all starting at `value`."""
    return nn.Parameter(torch.full((1, 1, WIDTH), float(value)))


def _low_rank() -> tuple[nn.Parameter, nn.Parameter]:
    return nn.Parameter(torch.zeros(WIDTH, RANK)), nn.Parameter(0.1 * torch.randn(RANK, WIDTH))
