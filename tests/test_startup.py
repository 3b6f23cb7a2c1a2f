"""Start-up imports nothing that only some calls need, since imports are slow in a browser."""

import subprocess
import sys

SCRIPT = """
import asyncio, sys, rwkv_web
asyncio.run(rwkv_web.load(backend="cpu"))
print(*sys.modules)
"""
NEEDED_LATER = {
    "loky",
    "statistics",
    "rwkv_web.benchmark",
    "rwkv_web.checkpoint.adapters",
    "rwkv_web.routes",
    "rwkv_web.sources.remote",
    "rwkv_web.text.grammar",
    "rwkv_web.text.tokenizers.files",
    "rwkv_web.tuning",
}


def test_loading_the_starter_leaves_other_features_unimported():
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True)
    modules = set(output.split())
    assert "rwkv_web.engine" in modules
    assert modules & NEEDED_LATER == set()
