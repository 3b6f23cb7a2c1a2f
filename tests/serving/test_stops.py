"""`stop` beside tools and formats: it ends free text, and never cuts JSON, a match or a call."""

import pytest

from rwkv_web.text.tokenizers import world_tokenizer
from tests.serving.fakes import function_tool, serve, user

TOOLS = [function_tool("say", parameters={"type": "object", "properties": {"text": {}}})]
ARGUMENTS = '{"text": "Observation: ✿"}'
CALL = f'```json\n{{"name": "say", "arguments": {ARGUMENTS}}}'
STOPS = ["Observation:", "\n", "```", "}", "<end>"]

both_tokenizers = pytest.mark.parametrize(
    "tokenizer", [None, world_tokenizer()], ids=["bytes", "world"]
)


async def answer(script, tokenizer=None, **options):
    request = {"messages": [user("Hi")], "stop": STOPS, **options}
    return (await serve(script, tokenizer).chat.completions.create(**request)).choices[0]


@both_tokenizers
@pytest.mark.parametrize(
    ("script", "options"),
    [
        (f" {CALL}", {}),
        (f" {CALL}", {"tool_choice": "required"}),
        (CALL, {"template": "flower"}),
        (f">Observation:\nrain</think>\n{CALL}", {"thinking": "full"}),
        (f" <think>Observation:</think>\n\n{CALL}", {}),
    ],
)
async def test_a_call_is_never_cut(script, options, tokenizer):
    choice = await answer(script, tokenizer, tools=TOOLS, **options)
    assert choice.message.tool_calls[0].function.arguments == ARGUMENTS
    assert choice.finish_reason == "tool_calls"


@both_tokenizers
@pytest.mark.parametrize(
    ("script", "content"),
    [
        (" Rain. Observation: more", "Rain. "),
        (" <end> more", ""),
        (" ```py", ""),
        (" <think>Hm</think> Rain.\nMore", "Rain."),
        (" <th", "<th"),
    ],
)
async def test_text_beside_tools_ends_at_a_stop(script, content, tokenizer):
    choice = await answer(script, tokenizer, tools=TOOLS)
    assert (choice.message.content, choice.finish_reason) == (content, "stop")


@pytest.mark.parametrize(("max_tokens", "content"), [(1, ""), (2, "`"), (9, "`Rain "), (4, "`Ra")])
async def test_text_beside_tools_that_reaches_the_limit_shows_no_part_of_a_stop(
    max_tokens, content
):
    choice = await answer(" `Rain Observation:", tools=TOOLS, max_tokens=max_tokens, logprobs=True)
    assert (choice.message.content, choice.finish_reason) == (content, "length")
    assert "".join(entry.token for entry in choice.logprobs.content) == f" {content}"


async def test_json_and_matches_are_never_cut():
    choice = await answer(ARGUMENTS, response_format={"type": "json_object"})
    assert (choice.message.content, choice.finish_reason) == (ARGUMENTS, "stop")
    choice = await answer("a}b", response_format={"type": "regex", "regex": r"a\}b"})
    assert choice.message.content == "a}b"
