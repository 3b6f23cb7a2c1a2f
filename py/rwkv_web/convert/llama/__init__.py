"""Converts llama.cpp's files of March 2023 to PyTorch. The engine does not run them."""

from rwkv_web.convert.llama.model import default_output, find_model, open_llama
from rwkv_web.convert.llama.targets import plan_llama

__all__ = ["default_output", "find_model", "open_llama", "plan_llama"]
