"""OpenAI's calls on top of a runner: checking requests, the prefix cache, generating, replies."""

from rwkv_web.serving.service import Service

__all__ = ["Service"]
