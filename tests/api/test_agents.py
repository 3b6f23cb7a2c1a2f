"""Agent frameworks on the port, with only the address changed and tracing off."""

import asyncio
import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import AsyncMock

import numpy as np
import pytest

from tests.serving.fakes import serve
from tests.support.api import running_api

PYTHON = os.environ.get("RWKV_WEB_AGENTS_PYTHON")  # of another environment that has the extra
ROUTES = {"agents": "responses", "pydantic_ai": "responses", "smolagents": "chat/completions"}
ANSWER = "It rains in Oslo."

pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(not (PYTHON or find_spec("agents")), reason="needs the extra `agents`"),
    pytest.mark.parametrize("framework", ROUTES),
]


async def run(api, framework, *tasks):
    environment = os.environ | {
        "OPENAI_BASE_URL": f"http://127.0.0.1:{api.port}/v1",
        "OPENAI_API_KEY": "none",
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
        "HF_HUB_OFFLINE": "1",
        "NO_PROXY": "127.0.0.1",
    }
    program = Path(__file__).with_name("agent_programs.py")
    command = [PYTHON or sys.executable, "-P", program, framework, *tasks]
    options = {"env": environment, "capture_output": True, "text": True, "timeout": 240}
    done = await asyncio.to_thread(subprocess.run, command, **options)
    assert done.returncode == 0, done.stderr[-3000:]
    assert all(f"POST /v1/{ROUTES[framework]} 200" in line for line in api.log), api.log
    return json.loads(done.stdout.splitlines()[-1])


def fenced_call(name, **arguments):
    call = json.dumps({"name": name, "arguments": arguments}, separators=(",", ":"))
    return f" ```json\n{call}\n```"


def tool_user(tokens):
    """A model that calls the tools it is offered, as G1 models do and the starter cannot."""
    prompt, _, written = bytes(tokens).decode().rpartition("Assistant:")
    if "Rain in Oslo" not in prompt:
        reply = fenced_call("weather", city="Oslo")
    elif '{"name":"final_answer"' in prompt:  # smolagents' way to end
        reply = fenced_call("final_answer", answer=ANSWER)
    else:
        reply = f" {ANSWER}"
    logits = np.zeros(256, np.float32)
    logits[ord(reply[len(written)]) if len(written) < len(reply) else 0] = 1000
    return logits


async def test_a_stream_and_an_object_from_the_starter(api, framework):
    results = await run(api, framework, "stream", "object")
    assert len(results["stream"]) > 3 and "Ada" in "".join(results["stream"])
    assert results["object"]["mood"] in ("glad", "sad")


async def test_a_round_of_tools(framework):
    service = serve(tool_user)
    info = SimpleNamespace(name="fake")
    engine = SimpleNamespace(service=service, loaded=service.loaded, info=info, dispose=AsyncMock())
    async with running_api(engine) as api:
        results = await run(api, framework, "tools")
    assert results == {"tools": ANSWER, "asked": ["Oslo"]}
