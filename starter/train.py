"""Train the starter model: python -m starter.train"""

import argparse
import json
import time
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional

from starter import WEIGHTS
from starter.dialogues import Dialogue, Writer
from starter.model import CHUNK, Model

DEFAULTS = {
    "version": 1,
    "title": "Starter model",
    "temperature": 0,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "thinking": "off",
}
STEPS = 5200
SHORT_STEPS = 1625  # the first steps have only short dialogues, which teach copying cheaply
SCHEDULE_STEPS = 6500  # the learning rate would reach zero here, but training stops before
WARMUP_STEPS = 30
DECAY_SHARE = 0.6  # the learning rate decays over this last share of the schedule
BYTES_PER_STEP = 1536
SNAPSHOT_EVERY = 100
SNAPSHOTS_AVERAGED = 3  # the mean of the last few smooths out the noise of small batches

Batch = tuple[Tensor, Tensor]  # tokens, and which belong to replies: both [rows, time + 1]


def train(steps: int, seed: int, output: Path) -> None:
    """Train from scratch, saving to `output` along the way. One seed always gives one file."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    model = Model()
    optimizers = make_optimizers(model)
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(optimizer, learning_rate_share)
        for optimizer in optimizers
    ]

    snapshots: deque[dict[str, Tensor]] = deque(maxlen=SNAPSHOTS_AVERAGED)
    losses: list[float] = []  # these three cover the steps since the last snapshot
    faultless = 0
    dialogues = 0
    for step, (tokens, in_reply) in enumerate(batches(Writer(seed), steps), 1):
        scored = in_reply[:, 1:]  # only the model's own bytes are scored
        logits = model(tokens[:, :-1], scored)
        targets = tokens[:, 1:][scored]
        loss = functional.cross_entropy(logits, targets)
        model.zero_grad()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            schedule.step()

        losses.append(loss.item())
        wrong = torch.zeros_like(scored).masked_scatter(scored, logits.argmax(-1) != targets)
        faultless += int((~wrong.any(1)).sum())
        dialogues += len(tokens)
        if step % SNAPSHOT_EVERY == 0 or step == steps:
            print(
                f"step {step}: loss {sum(losses) / len(losses):.5f}, "
                f"{faultless / dialogues:.1%} of dialogues faultless, "
                f"{time.process_time():.0f} s of processor time",
                flush=True,
            )
            losses.clear()
            faultless = 0
            dialogues = 0
            snapshots.append({name: x.bfloat16() for name, x in model.state_dict().items()})
            save_mean(snapshots, output)


def learning_rate_share(step: int) -> float:
    """The learning rate's factor at a step: a short warm-up, a plateau, then a linear decay."""
    rising = (step + 1) / WARMUP_STEPS
    falling = (1 - step / SCHEDULE_STEPS) / DECAY_SHARE
    return max(0, min(rising, 1, falling))


def make_optimizers(model: Model) -> list[torch.optim.Optimizer]:
    """Muon for the blocks' full matrices and Adam for the rest."""
    matrices, others = [], []
    for name, parameter in model.named_parameters():
        if name.startswith("blocks.") and name.endswith(".weight") and parameter.ndim == 2:
            matrices.append(parameter)
        else:
            others.append(parameter)
    return [
        torch.optim.Muon(matrices, lr=2e-3, weight_decay=0.05, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam(others, lr=3e-3, betas=(0.9, 0.98)),
    ]


def batches(writer: Writer, steps: int) -> Iterator[Batch]:
    """One batch for each step, of dialogues that have the same padded length."""
    waiting: dict[int, list[Batch]] = {}  # the rows of unfinished batches, by their length
    step = 0
    while step < steps:
        most_between = writer.pick([0, 1] if step < SHORT_STEPS else [0, 1, 1, 2, 3, 5, 10])
        tokens, in_reply = encode(writer.dialogue(most_between))
        length = len(tokens) - 1
        rows = waiting.setdefault(length, [])
        rows.append((tokens, in_reply))
        if (len(rows) + 0.5) * length > BYTES_PER_STEP:  # one more row would be further from it
            del waiting[length]
            yield torch.stack([row[0] for row in rows]), torch.stack([row[1] for row in rows])
            step += 1


def encode(dialogue: Dialogue) -> Batch:
    """One row, padded so that its inputs fill whole chunks."""
    pieces = dialogue.pieces()
    tokens = [byte for text, _ in pieces for byte in text]
    in_reply = [by_model for text, by_model in pieces for _ in text]
    padding = -(len(tokens) - 1) % CHUNK
    return torch.tensor(tokens + [0] * padding), torch.tensor(in_reply + [False] * padding)


def save_mean(snapshots: Sequence[dict[str, Tensor]], path: Path) -> None:
    """Save the mean of the snapshots, with the model's default settings."""
    tensors = {
        name: torch.stack([snapshot[name].float() for snapshot in snapshots]).mean(0).bfloat16()
        for name in snapshots[0]
    }
    save_file(tensors, path, metadata={"rwkv_web.defaults": json.dumps(DEFAULTS)})


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the starter model.")
    parser.add_argument("--steps", type=int, default=STEPS, help=f"at most {SCHEDULE_STEPS}")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=WEIGHTS)
    arguments = parser.parse_args()
    torch.set_flush_denormal(True)  # tiny gradients would otherwise slow the late steps
    train(arguments.steps, arguments.seed, arguments.output)


if __name__ == "__main__":
    main()
