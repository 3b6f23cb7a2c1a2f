"""Requests as the clients of llama-server, vLLM, Ollama and RWKV-Runner write them."""

import pytest

from rwkv_web.errors import OptionError
from rwkv_web.serving import RequestContext
from tests.serving.fakes import assistant, function_tool, serve, user

pytestmark = pytest.mark.quick

SCHEMA = {"type": "array", "items": {"type": "boolean"}, "minItems": 2}
AS_SCHEMA = {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}}
AS_OBJECT = {"response_format": {"type": "json_object"}}
AS_REGEX = {"response_format": {"type": "regex", "regex": r"a\.b|c"}}
ON_A_ROUTE = RequestContext(ignore_unknown=True)

# llama-server's own options, with the values that turn its further samplers off.
LLAMA_DEFAULTS = {
    "cache_prompt": True,
    "samplers": "edskypmxt",
    "dynatemp_range": 0,
    "dynatemp_exponent": 1,
    "xtc_probability": 0,
    "xtc_threshold": 0.1,
    "typ_p": 1,
    "repeat_last_n": 64,
    "repeat_penalty": 1,
    "dry_multiplier": 0,
    "dry_base": 1.75,
    "dry_allowed_length": 2,
    "dry_penalty_last_n": -1,
    "timings_per_token": True,
    "return_progress": True,
    "reasoning_format": "auto",
}
# The defaults of vLLM's request, as a client sends them that dumps its whole model.
VLLM_DEFAULTS = {
    "top_k": -1,
    "top_logprobs": 0,
    "stop": [],
    "best_of": 1,
    "use_beam_search": False,
    "length_penalty": 1.0,
    "stop_token_ids": [],
    "include_stop_str_in_output": False,
    "ignore_eos": False,
    "min_tokens": 0,
    "skip_special_tokens": True,
    "spaces_between_special_tokens": True,
    "bad_words": [],
    "echo": False,
    "add_generation_prompt": True,
    "continue_final_message": False,
    "add_special_tokens": False,
    "include_reasoning": True,
    "priority": 0,
    "stream_options": {"include_usage": True},
}


async def outcome(options, context=None):
    """The prompt that a chat request makes the model read, and its choices."""
    service = serve()
    request = {"messages": [user("Hi")], "seed": 1, "max_tokens": 20, **options}
    reply = await service.answer_chat(request, context or RequestContext())
    return service.runner.tokens_read, reply.choices


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (LLAMA_DEFAULTS, {}),
        (VLLM_DEFAULTS, {}),
        ({"keep_alive": "5m", "options": {"num_ctx": 8192, "mirostat": 0}}, {}),
        ({"presystem": False, "user_name": "User", "global_penalty": False}, {}),
        ({"grammar": "", "stop": "", "format": "", "logit_bias": [], "lora": []}, {}),
        ({"samplers": ["penalties", "top_k", "typ_p", "top_p", "min_p", "temperature"]}, {}),
        ({"n_predict": 3}, {"max_tokens": 3}),
        ({"n_predict": -1}, {}),
        ({"max_tokens": -1, "max_completion_tokens": 5}, {"max_tokens": 5}),
        ({"n_cmpl": 2}, {"n": 2}),
        ({"repeat_penalty": 0.1, "repeat_last_n": -1}, {"repetition_penalty": 0.1}),
        ({"repeat_penalty": 0.1, "repeat_last_n": 20}, {"repetition_penalty": 0.1}),
        (
            {"presence_penalty": -9, "repeat_last_n": 0},
            {"presence_penalty": 0, "frequency_penalty": 0},
        ),
        ({"options": {"num_predict": 3, "top_k": 2}}, {"max_tokens": 3, "top_k": 2}),
        ({"logit_bias": [[97, 9], [98, False]]}, {"logit_bias": {"97": 9, "98": -100}}),
        ({"json_schema": SCHEMA}, AS_SCHEMA),
        ({"json_schema": SCHEMA, **AS_SCHEMA}, AS_SCHEMA),
        ({"response_format": {"type": "json_schema", "schema": SCHEMA}}, AS_SCHEMA),
        ({"format": SCHEMA}, AS_SCHEMA),
        ({"format": "json"}, AS_OBJECT),
        ({"guided_json": SCHEMA}, AS_SCHEMA),
        ({"guided_regex": r"a\.b|c"}, AS_REGEX),
        ({"guided_choice": ["a.b", "c"]}, AS_REGEX),
        ({"structured_outputs": {"json": SCHEMA}}, AS_SCHEMA),
        ({"structured_outputs": {"json_object": True}}, AS_OBJECT),
        ({"structured_outputs": {"choice": ["a.b", "c"]}}, AS_REGEX),
        ({"think": True}, {"thinking": "full"}),
        ({"think": "high"}, {"reasoning_effort": "high"}),
        ({"enable_thinking": True}, {"thinking": "full"}),
        ({"chat_template_kwargs": {"enable_thinking": True}}, {"thinking": "full"}),
        ({"chat_template_kwargs": {"thinking": True}}, {"thinking": "full"}),
        ({"chat_template_kwargs": {"thinking": "quick"}}, {"thinking": "quick"}),
        ({"thinking": {"type": "enabled"}}, {"thinking": "full"}),
        ({"reasoning": {"effort": "low"}, "think": True}, {"reasoning_effort": "low"}),
        ({"reasoning_effort": "max"}, {"reasoning_effort": "high"}),
        ({"think": True, "reasoning_budget": 0}, {"thinking": "quick"}),
        ({"thinking_token_budget": 100}, {}),
    ],
)
async def test_another_spelling_gives_what_ours_does(theirs, ours):
    assert await outcome(theirs) == await outcome(ours)


@pytest.mark.parametrize(
    "switch",
    [
        {"think": False},
        {"thinking": {"type": "disabled"}},
        {"reasoning": {"enabled": False}},
        {"chat_template_kwargs": {"enable_thinking": False}, "reasoning_effort": "none"},
    ],
)
async def test_a_switch_turns_off_the_thinking_that_is_the_default(switch):
    thinking_server = RequestContext(defaults={"thinking": "full"})
    assert await outcome(switch, thinking_server) == await outcome({})
    assert await outcome({}, thinking_server) != await outcome({})


@pytest.mark.parametrize("hidden", [{"include_reasoning": False}, {"reasoning": {"exclude": True}}])
async def test_a_thought_can_be_left_out_of_the_reply(hidden):
    create = serve(">Hm.</think>\nYes").chat.completions.create
    reply = await create(messages=[user("Hi")], thinking="full", **hidden)
    assert reply.choices[0].message == assistant("Yes")


async def test_a_stop_token_ends_the_text_and_is_not_shown():
    reply = await serve("abcd").completions.create(prompt="Hi", stop_token_ids=[ord("c")])
    assert (reply.choices[0].text, reply.choices[0].finish_reason) == ("ab", "stop")


async def test_a_history_comes_back_with_whatever_its_client_added():
    cached = {"cache_control": {"type": "ephemeral"}}
    plain_call = {"id": "a", **function_tool("f", arguments='{"x": 1}')}
    plain = [
        user("Hi"),
        assistant("So", tool_calls=[plain_call]),
        {"role": "tool", "tool_call_id": "a", "content": "Rain"},
    ]
    added = {
        "reasoning": "Hm",
        "thinking": "Hm",
        "reasoning_details": [{"text": "Hm"}],
        "provider_specific_fields": {"refusal": None},
        "function_call": None,
        "images": [],
    }
    parts = [{"type": "thinking", "thinking": "Hm"}, {"type": "output_text", "text": "So"}]
    ollama_call = {"function": {"index": 0, "name": "f", "arguments": {"x": 1}}}
    theirs = [
        user([{"type": "text", "text": "Hi", **cached}]) | cached | {"raw": False},
        assistant(parts, tool_calls=[ollama_call], **added),
        {"role": "tool", "tool_name": "f", "content": "Rain"},
    ]
    expected = await outcome({"messages": plain, "tools": [function_tool("f")]})
    assert await outcome({"messages": theirs, "tools": [function_tool("f") | cached]}) == expected


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"grammar": 'root ::= "a"'}, "grammar"),
        ({"mirostat": 2}, "mirostat"),
        ({"options": {"mirostat": 1}}, "mirostat"),
        ({"typical_p": 0.9}, "typical_p"),
        ({"dry_multiplier": 0.8}, "dry_multiplier"),
        ({"ignore_eos": True}, "ignore_eos"),
        ({"min_tokens": 5}, "min_tokens"),
        ({"samplers": ["temperature", "top_k", "top_p", "min_p"]}, "samplers"),
        ({"repeat_penalty": 1.1, "repeat_last_n": 8}, "repeat_last_n"),
        ({"structured_outputs": {"grammar": "a"}}, "structured_outputs.grammar"),
        ({"think": True, "thinking_token_budget": 100}, "thinking_token_budget"),
        ({"stop_token_ids": [97], **AS_OBJECT}, "stop_token_ids"),
        ({"add_generation_prompt": False}, "add_generation_prompt"),
        ({"presystem": True}, "presystem"),
        ({"assistant_name": "Alice"}, "assistant_name"),
        ({"messages": [user("Hi") | {"images": ["AAAA"]}]}, "messages[0].images"),
        ({"messages": [user("Hi") | {"raw": True}]}, "messages[0].raw"),
        # Two spellings that disagree.
        ({"repeat_penalty": 1.1, "repetition_penalty": 1.2}, "repeat_penalty"),
        ({"top_p": 0.5, "options": {"top_p": 0.9}}, "options.top_p"),
        ({"reasoning_effort": "high", "think": False}, "think"),
        ({"format": "json", **AS_SCHEMA}, "format"),
    ],
)
async def test_what_would_change_the_reply_is_refused_even_on_a_route(options, name):
    with pytest.raises(OptionError) as refusal:
        await outcome(options, ON_A_ROUTE)
    assert name in str(refusal.value)
    assert refusal.value.details["option"] == name
