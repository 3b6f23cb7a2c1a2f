"""Rows that are read differently now, beside the texts that rwkv-web 0.1.0 made of them.

A run that it saved is recognised only if those texts come out again.
"""

import math

import pytest

from rwkv_web.tuning.datasets.rows.first_release import as_first_release_read
from tests.support.examples import chat, taught
from tests.tuning.test_data_rows import reply, sharegpt, user

pytestmark = pytest.mark.quick

TOOL = {"name": "f", "description": "d", "parameters": {"type": "object", "properties": {}}}
TOOL_PROMPT = (
    'System: Tools:\n[{"name":"f","description":"d","parameters":{"type":"object",'
    '"properties":{}}}]\nReturn only a JSON function call.\n\n'
)
CALL = '{"name":"f","arguments":{}}'
AFTER_AN_EMPTY_REPLY = "User: Hi\n\nAssistant:\n\nAssistant:[ Ahoy!\n\nUser:]"

CASES = {
    "NaN in a question": (
        {"instruction": "Hi", "input": math.nan, "output": "Ahoy!"},
        "off",
        "User: Hi\nnan\n\nAssistant:[ Ahoy!\n\nUser:]",
    ),
    "NaN as the system prompt": (
        {"system": math.nan, "messages": chat("Hi", "Ahoy!")},
        "off",
        "System: nan\n\nUser: Hi\n\nAssistant:[ Ahoy!\n\nUser:]",
    ),
    "a tagged thought as a reply": (
        sharegpt(("human", "Hi"), ("gpt", "<think>Hm</think>"), ("gpt", "Ahoy!")),
        "off",
        AFTER_AN_EMPTY_REPLY,
    ),
    "a thought's key as a reply": (
        {"messages": [user("Hi"), reply("", reasoning_content="Hm"), reply("Ahoy!")]},
        "off",
        AFTER_AN_EMPTY_REPLY,
    ),
    "a call after a reply": (
        sharegpt(("human", "Hi"), ("gpt", "<think>Hm</think>"), ("function_call", CALL)),
        "off",
        f"User: Hi\n\nAssistant:\n\nAssistant:[ ```json\n{CALL}\n```\n\nUser:]",
    ),
    "tools and an empty thought": (
        {"messages": chat("Hi", "Ahoy!"), "tools": [TOOL]},
        "quick",
        f"{TOOL_PROMPT}User: Hi\n\nAssistant: <think></think[>\nAhoy!\n\nUser:]",
    ),
}


@pytest.mark.parametrize(("row", "thinking", "expected"), CASES.values(), ids=CASES)
async def test_a_rewritten_row_gives_the_first_releases_text(row, thinking, expected, starter):
    assert await taught(starter, [row], thinking=thinking) != [expected]
    assert await taught(starter, [as_first_release_read(row)], thinking=thinking) == [expected]
