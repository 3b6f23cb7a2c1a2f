"""What a warm JSON schema's mask costs a token, beside the rest of the host's time."""

from bench.support.chromium import LONG, pyodide
from bench.support.figures import beside
from bench.support.models import random_model

WARM_UP_REPLIES = 10  # they fill the cache of masks
FIELDS = {
    "name": {"type": "string", "maxLength": 20},
    "age": {"type": "integer", "minimum": 0, "maximum": 120},
    "member": {"type": "boolean"},
}
SCHEMA = {"type": "object", "properties": FIELDS, "required": list(FIELDS)}

# The mask's time is all that the constraint takes, less that of the sampler's draws inside it.
MEASURE = """
import time
from collections import Counter
import rwkv_web
from rwkv_web.text.grammar.masks import Constraint

spent_ms = Counter()

def timed(name, function):
    def call(*arguments):
        started = time.perf_counter()
        result = function(*arguments)
        spent_ms[name] += 1e3 * (time.perf_counter() - started)
        return result
    return call

untimed_draw = Constraint.draw
untimed_prepare = Constraint.prepare

def draw(constraint, logits, sampler_draw):
    return untimed_draw(constraint, logits, timed("sampler", sampler_draw))

def prepare(constraint):
    yield from timed("constraint", list)(untimed_prepare(constraint))  # with no pause inside

Constraint.draw = timed("constraint", draw)
Constraint.prepare = prepare
Constraint.allowed_tokens = timed("constraint", Constraint.allowed_tokens)

async def ms_per_token(seed):
    '''The mask's, and the rest of the host's.'''
    spent_ms.clear()
    waited_before = counts["waited_ns"]
    started = time.perf_counter()
    reply = await engine.completions.create(
        prompt="Once", max_tokens=500, seed=seed, temperature=1, top_p=0.5,
        response_format={"type": "json_schema", "json_schema": {"name": "x", "schema": schema}},
    )
    elapsed_ms = 1e3 * (time.perf_counter() - started)
    host_ms = elapsed_ms - (counts["waited_ns"] - waited_before) / 1e6
    mask_ms = spent_ms["constraint"] - spent_ms["sampler"]
    tokens = reply["usage"]["completion_tokens"]
    return mask_ms / tokens, (host_ms - mask_ms) / tokens

async with await rwkv_web.load(model, backend="webgpu") as engine:
    counts = engine.loaded.runner.backend.device.counts
    for seed in range(warm_up):
        await ms_per_token(seed)
    samples = [await ms_per_token(warm_up + round) for round in range(rounds)]
{"the mask": [mask for mask, _ in samples], "the rest": [rest for _, rest in samples]}
"""


def run(rounds: int) -> None:
    with pyodide() as (python, site):
        model = site.publish(random_model("7"))
        samples = python(
            MEASURE,
            model=model,
            schema=SCHEMA,
            warm_up=WARM_UP_REPLIES,
            rounds=rounds,
            timeout=LONG,
        )
    print(beside("a token, ms", samples))
