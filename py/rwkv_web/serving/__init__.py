"""OpenAI's calls on top of a loaded model.

`service` joins three parts: `requests` checks a request, `generation` runs the model for it, and
`replies` shapes the result. `prompts` and `cache` spare it from reading a prefix twice.
"""

from rwkv_web.serving.context import RequestContext
from rwkv_web.serving.service import Service

__all__ = ["RequestContext", "Service"]
