"""What the page must know of the engine before Python has started. The build runs it in Pyodide."""

import json
from typing import Any

from rwkv_web.backends.cpu.backend import MAX_WEIGHT_BYTES
from rwkv_web.checkpoint.companions import VOCABULARY_SIGNATURES
from rwkv_web.formats.quantisers import QUANTS
from rwkv_web.formats.sniff import WEIGHTS_SIGNATURES
from rwkv_web.models.weights import bits_of, worth_quantising
from rwkv_web.runtime import inputs
from rwkv_web.safe_json import MAX_DEPTH
from rwkv_web.serving.requests import (
    CHAT_DEFAULTS,
    MAX_STOP_CHARACTERS,
    MAX_STOPS,
    PARAMETERS,
)
from rwkv_web.sources.catalogue import read_catalogue
from rwkv_web.text.templates import TEMPLATES, THINKING
from rwkv_web.tuning.datasets.limits import MAX_FILE_BYTES, MAX_LENGTH
from rwkv_web.tuning.options import MAX_BATCH, MAX_RANK, MAX_STEPS


def memory(entry: dict[str, Any]) -> dict[str, int]:
    """An estimate of a catalogue model's bytes in memory under each quantisation."""
    bits = entry["projection_bits"]
    sizes = {"none": entry["bytes"]}
    for name, dtype in QUANTS.items():
        saved_bits = bits - bits_of(dtype) if worth_quantising(bits, dtype) else 0
        sizes[name] = entry["bytes"] - round(entry["projection_weights"] * saved_bits / 8)
    return sizes


def parameter_ranges() -> dict[str, dict[str, float]]:
    """The range of each request option that is a number."""
    return {
        name: {"min": parameter.minimum, "max": parameter.maximum, "whole": parameter.kind is int}
        for name, parameter in PARAMETERS.items()
        if not parameter.choices
    }


def facts() -> str:
    """All the facts, as JSON."""
    return json.dumps(
        {
            "cpuBytes": MAX_WEIGHT_BYTES,
            "chatDefaults": CHAT_DEFAULTS,
            "templates": list(TEMPLATES),
            "thinkingModes": list(THINKING),
            "parameterRanges": parameter_ranges(),
            "copyLimits": {"depth": MAX_DEPTH, "entries": inputs.MAX_TOKENS},
            "maxStops": MAX_STOPS,
            "maxStopCharacters": MAX_STOP_CHARACTERS,
            "tuningLimits": {
                "steps": MAX_STEPS,
                "batch": MAX_BATCH,
                "rank": MAX_RANK,
                "length": MAX_LENGTH,
                "fileBytes": MAX_FILE_BYTES,
            },
            "fileSignatures": {
                "weights": [pattern.decode() for pattern in WEIGHTS_SIGNATURES],
                "vocabulary": [pattern.decode() for pattern in VOCABULARY_SIGNATURES],
            },
            "memory": {entry["name"]: memory(entry) for entry in read_catalogue()["models"]},
        }
    )
