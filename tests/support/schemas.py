"""A schema's grammar with no model: what it accepts, and what noise writes in it."""

import json
from random import Random

import numpy as np

from rwkv_web.cooperative import run_to_end
from rwkv_web.text.grammar.budget import Budget
from rwkv_web.text.grammar.json_schema import schema_rule
from rwkv_web.text.grammar.json_schema.layout import json_layout
from rwkv_web.text.grammar.masks import Masks
from rwkv_web.text.grammar.positions import advance, shortest, start

# Every byte, and tokens that cross from one value to the next.
TOKENS = [b"", *(bytes([byte]) for byte in range(256))]
TOKENS += [b'","', b'":"', b'["', b'"]', b'"}', b"1,1", b'a","a', b"00", b"29", b"31", b"02-"]
TOKENS += [text.encode() for text in ("é", "😀", "٣", "\u2028", "\xa0", "xn--", "test", "..")]


def first_position(schema, compact=False, warnings=None):
    work = schema_rule(Budget(), json.dumps(schema), json_layout(compact), warnings)
    return start(run_to_end(work))


def accepted_from(position):
    return lambda text: shortest(advance(position, text.encode(errors="surrogatepass"))) == 0


def accepts(schema, **options):
    return accepted_from(first_position(schema, **options))


def draw_greedily(logits, ids):
    return int(logits.argmax())


def written_from(position, count, budgets=(30, 60, 150)):
    """Each seed has its own favourite tokens, so that texts reach their limits and repeat."""
    masks = Masks(position, TOKENS, [0])
    for seed in range(count):
        random = np.random.default_rng(seed)
        taste = random.normal(0, Random(seed).choice([0, 1, 4]), len(TOKENS))
        budget = int(shortest(position)) + budgets[seed % len(budgets)]
        constraint, tokens = masks.follow(budget), [None]
        while tokens[-1] != 0 and len(tokens) <= budget and not constraint.finished:
            tokens.append(constraint.draw(taste + random.gumbel(size=len(TOKENS)), draw_greedily))
        yield b"".join(TOKENS[token] for token in tokens[1:]).decode()


def written(schema, count, **options):
    return list(written_from(first_position(schema, **options), count))
