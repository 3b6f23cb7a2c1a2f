"""Running the model for a checked request, and turning its tokens into text."""

from rwkv_web.serving.generation.deltas import Delta, TokenLogprob
from rwkv_web.serving.generation.generation import Echo, Generation, Prompt
from rwkv_web.serving.generation.stops import StopRules

__all__ = ["Delta", "Echo", "Generation", "Prompt", "StopRules", "TokenLogprob"]
