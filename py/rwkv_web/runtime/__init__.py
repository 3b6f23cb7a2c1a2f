"""Sequences, their states, and the steps that they share on a back end."""

from rwkv_web.runtime.owners import Owner
from rwkv_web.runtime.runner import Runner
from rwkv_web.runtime.sequence import Sequence
from rwkv_web.runtime.state import State

__all__ = ["Owner", "Runner", "Sequence", "State"]
