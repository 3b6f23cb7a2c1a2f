"""What a warm JSON schema's mask costs a token, beside the rest of the host's time."""

from bench.support.chromium import LONG, pyodide
from bench.support.figures import beside
from bench.support.models import random_model

# The mask's time is that of a constrained draw, less that of the sampler's draw inside it.
MEASURE = """
import time
from collections import Counter
import rwkv_web
from rwkv_web.text.grammar.masks import Constraint
from rwkv_web.text.sampling import Sampler

spent = Counter()

def time_draws(owner):
    draw = owner.draw
    def timed(*arguments):
        started = time.perf_counter()
        token = draw(*arguments)
        spent[owner] += 1e3 * (time.perf_counter() - started)
        return token
    owner.draw = timed

time_draws(Constraint)
time_draws(Sampler)
samples = {"the mask": [], "the rest": []}
async with await rwkv_web.load(model, backend="webgpu") as engine:
    counts = engine.loaded.runner.backend.device.counts
    for seed in range(warming + rounds):
        spent.clear()
        before, started = counts.copy(), time.perf_counter()
        reply = await engine.completions.create(
            prompt="Once", max_tokens=500, seed=seed, temperature=1, top_p=0.5,
            response_format={"type": "json_schema", "json_schema": {"name": "x", "schema": schema}},
        )
        host = 1e3 * (time.perf_counter() - started) - (counts - before)["waited_ns"] / 1e6
        mask, tokens = spent[Constraint] - spent[Sampler], reply["usage"]["completion_tokens"]
        samples["the mask"].append(mask / tokens)
        samples["the rest"].append((host - mask) / tokens)
{name: each[warming:] for name, each in samples.items()}
"""
FIELDS = {
    "name": {"type": "string", "maxLength": 20},
    "age": {"type": "integer", "minimum": 0, "maximum": 120},
    "member": {"type": "boolean"},
}
SCHEMA = {"type": "object", "properties": FIELDS, "required": list(FIELDS)}


def run(rounds: int) -> None:
    with pyodide() as (python, site):
        model = site.publish(random_model("7"))
        samples = python(
            MEASURE, model=model, schema=SCHEMA, warming=10, rounds=rounds, timeout=LONG
        )
    print(beside("a token, ms", samples))
