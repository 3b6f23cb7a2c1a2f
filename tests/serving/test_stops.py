"""Where `stop` applies: in free text that is shown, and never in JSON, a match or a call."""

from random import Random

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


HIDDEN_THOUGHT = {"thinking": "full", "include_reasoning": False}


@both_tokenizers
@pytest.mark.parametrize(
    ("script", "stop", "options", "content"),
    [
        (" Hello there", " ", {}, "Hello"),
        (" Hello there", " ", {"tools": TOOLS}, "Hello"),
        (" the cat and the dog", " the", {}, "the cat and"),
        ("\n\nOne\nTwo", "\n", {}, "One"),
        (">\nOne\nTwo", "\n", {"thinking": "quick"}, "One"),
        (">1 > 0", ">", {"thinking": "quick"}, "1 "),
        (">\nHm\n</think>\n\nOne\nTwo", "\n", {"thinking": "full"}, "One"),
        (" <think>Hm</think>I think so", "think", {}, "I "),
        (">Hm. Ha.</think>One. Two.", ".", HIDDEN_THOUGHT, "One"),
        (" <th", "<", {}, ""),
        ("\nObservation: rain", "\nObservation:", {}, ""),
        (">Hm</think>One", "</think>", {"thinking": "full"}, ""),
        ("\n\nUser: Hi", " ", {}, ""),  # the template's own stop
    ],
)
async def test_a_stop_matches_only_shown_text(script, stop, options, content, tokenizer):
    choice = await answer(script, tokenizer, stop=[stop], **options)
    assert (choice.message.content, choice.finish_reason) == (content, "stop")


@pytest.mark.parametrize(("stop", "content"), [(" ", "two"), (" t", ""), ("e two", "")])
async def test_the_space_that_ends_a_continued_message_is_not_new_text(stop, content):
    messages = [user("Hi"), {"role": "assistant", "content": "One "}]
    choice = await answer(" two three", messages=messages, stop=[stop])
    assert choice.message.content == content


async def test_a_stop_cuts_the_reply_that_there_would_be_without_it():
    random = Random(0)
    for _ in range(150):
        thought, text = ("".join(random.choices("ab \n<>/好　", k=5)) for _ in range(2))
        script = random.choice([f" {text}", f" <think>{thought}</think>{text}"]) + "."
        stop = random.choice([" ", "\n", "a", " a", "b ", "<", ">", "</", "k", "　", "\n\n"])
        whole = (await answer(script, stop=[])).message
        shown = [whole.get("reasoning_content", ""), whole.content]
        if stop in shown[0]:
            expected = [shown[0].partition(stop)[0].rstrip(), ""]
        else:
            expected = [shown[0], shown[1].partition(stop)[0]]

        cut = (await answer(script, stop=[stop])).message
        found = [cut.get("reasoning_content", ""), cut.content]
        assert found[0] == expected[0], (script, stop)
        assert found[1].rstrip("\n") == expected[1].rstrip("\n"), (script, stop)
