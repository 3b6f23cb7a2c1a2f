"""Every field of the `openai` package's request for a response is honoured, harmless, or refused.

As for chats, in tests/serving/test_openai_types.py, a field that a later release adds fails here.
"""

import pytest
from openai.types.responses import ResponseCreateParams

from tests.api.responses import FakeApi, Refusal, call, call_output, function, without_ids
from tests.serving.fakes import user
from tests.serving.test_openai_types import BREAKPOINT, UNENFORCEABLE, fields_of, is_inside

FIELDS = list(fields_of(ResponseCreateParams, ""))
PATHS = {path for path, _ in FIELDS}


def items(*entries):
    return {"input": [*entries, user("Hi")]}


def message(role="user", content="Text", **fields):
    return items({"role": role, "content": content, **fields})


def part(role="user", kind="input_text", **fields):
    return message(role, [{"type": kind, "text": "Text", **fields}])


def reply_part(**fields):
    return part("assistant", "output_text", **fields)


def earlier_call(**fields):
    return items(call(**fields), call_output())


def earlier_output(**fields):
    return items(call(), call_output(**fields))


def output_part(kind="input_text", **fields):
    return earlier_output(output=[{"type": kind, "text": "Text", **fields}])


def answered(call_ids, output_ids):
    outputs = [call_output(each, f"Result {number}") for number, each in enumerate(output_ids)]
    return items(*map(call, call_ids), *outputs)


def tool(**fields):
    return {"tools": [function(**fields)]}


def among_tools(choice):
    return {"tools": [function("f"), function("g")], "tool_choice": choice}


def allowed(mode="required", name="f"):
    return among_tools({"type": "allowed_tools", "mode": mode, "tools": [function(name)]})


def schema(**fields):
    return {"text": {"format": {"type": "json_schema", "name": "x", "schema": {}, **fields}}}


def thinking(**fields):
    return {"reasoning": {"effort": "medium", **fields}}


MESSAGE = "input[type=message]"
REPLY = "input[role=assistant]"
CALL = "input[type=function_call]"
OUTPUT = "input[type=function_call_output]"
FUNCTION = "tools[type=function]"
SCHEMA = "text.format[type=json_schema]"
LOGPROBS = {"include": ["message.output_text.logprobs"]}

# Each field with two requests that differ in it, and so must be answered differently.
HONOURED = {
    "include": ({}, LOGPROBS),
    "instructions": ({}, {"instructions": "Be brief."}),
    "max_output_tokens": ({}, {"max_output_tokens": 2}),
    "temperature": ({}, {"temperature": 0.1}),
    "top_p": ({}, {"top_p": 0.05}),
    "top_logprobs": (LOGPROBS, LOGPROBS | {"top_logprobs": 1}),
    "prompt_cache_options.prewarm": ({}, {"prompt_cache_options": {"prewarm": True}}),
    "reasoning.effort": ({}, thinking()),
    "reasoning.summary": (thinking(), thinking(summary="auto")),
    "reasoning.generate_summary": (thinking(), thinking(generate_summary="auto")),
    "text.verbosity": ({}, {"text": {"verbosity": "low"}}),  # by a warning alone
    "text.format[type=json_object]": ({}, {"text": {"format": {"type": "json_object"}}}),
    f"{SCHEMA}.schema": (schema(), schema(schema={"const": 1})),
    f"{SCHEMA}.strict": (
        schema(schema=UNENFORCEABLE, strict=False),
        schema(schema=UNENFORCEABLE, strict=True),
    ),
    f"{MESSAGE}.role": (message(), message("developer")),
    f"{MESSAGE}.content[type=input_text].text": (part(), part(text="More")),
    f"{REPLY}.content[type=output_text].text": (reply_part(), reply_part(text="More")),
    f"{REPLY}.content[type=refusal].refusal": (
        message("assistant", []),
        message("assistant", [{"type": "refusal", "refusal": "No"}]),
    ),
    f"{CALL}.name": (earlier_call(), earlier_call(name="g")),
    f"{CALL}.arguments": (earlier_call(), earlier_call(arguments='{"a":1}')),
    f"{CALL}.call_id": (answered("ab", "ab"), answered("ba", "ab")),
    f"{OUTPUT}.call_id": (answered("ab", "ab"), answered("ab", "ba")),
    f"{OUTPUT}.output[type=input_text].text": (output_part(), output_part(text="More")),
    f"{FUNCTION}.name": (tool(), tool(name="g")),
    f"{FUNCTION}.description": (tool(), tool(description="Rain")),
    f"{FUNCTION}.parameters": (tool(), tool(parameters={"type": "object"})),
    f"{FUNCTION}.strict": (
        tool(parameters=UNENFORCEABLE),
        tool(parameters=UNENFORCEABLE, strict=True),
    ),
    "tool_choice[type=function].name": (among_tools(function("f")), among_tools(function("g"))),
    "tool_choice[type=allowed_tools].mode": (allowed(), allowed("auto")),
    "tool_choice[type=allowed_tools].tools": (allowed(), allowed(name="g")),
    "parallel_tool_calls": tuple(
        allowed()
        | {"logit_bias": {"91": 100, "44": 100}, "max_output_tokens": 120}  # "[" and ","
        | {"parallel_tool_calls": parallel}
        for parallel in (True, False)
    ),
}
# These take more than one request, or another kind of reply. test_responses.py shows each.
HONOURED_ELSEWHERE = ["previous_response_id", "store", "stream", "input[type=item_reference].id"]

# Each field with a request that lacks it and one that has it, which must be answered alike.
HARMLESS = {
    **{
        name: ({}, {name: value})
        for name, value in {
            "access_programs": {"cyber": "standard"},
            "image": {"context_compression": "auto"},
            "max_tool_calls": 1,  # of hosted tools
            "metadata": {"a": "b"},
            "model": "gpt",
            "prompt_cache_key": "a",
            "prompt_cache_retention": "24h",
            "safety_identifier": "a",
            "service_tier": "flex",
            "storage_routing": {"routing_key": "a"},
            "stream_options": {"include_obfuscation": True},
            "truncation": "auto",
            "user": "ada",
        }.items()
    },
    **{
        f"prompt_cache_options.{name}": ({}, {"prompt_cache_options": {name: value}})
        for name, value in (BREAKPOINT | {"comparison_response_id": "resp_a"}).items()
    },
    "text.format[type=text]": ({}, {"text": {"format": {"type": "text"}}}),
    f"{SCHEMA}.name": (schema(), schema(name="other")),
    f"{SCHEMA}.description": (schema(), schema(description="A thing")),
    "input[type=reasoning]": (items(), items({"type": "reasoning", "id": "a", "summary": []})),
    **{
        f"{path}.{name}": (message(role), message(role, **{name: value}))
        for path, role in [(MESSAGE, "user"), (REPLY, "assistant")]
        for name, value in [("phase", "commentary"), ("status", "completed")]
    },
    f"{REPLY}.id": (message("assistant"), message("assistant", id="a")),
    f"{REPLY}.type": (message("assistant"), message("assistant", type="message")),
    f"{MESSAGE}.content[type=input_text].prompt_cache_breakpoint": (
        part(),
        part(prompt_cache_breakpoint=BREAKPOINT),
    ),
    f"{OUTPUT}.output[type=input_text].prompt_cache_breakpoint": (
        output_part(),
        output_part(prompt_cache_breakpoint=BREAKPOINT),
    ),
    **{
        f"{REPLY}.content[type=output_text].{name}": (reply_part(), reply_part(**{name: []}))
        for name in ("annotations", "logprobs")
    },
    **{
        f"{path}.{name}": (request(), request(**{name: value}))
        for path, request in [(CALL, earlier_call), (OUTPUT, earlier_output)]
        for name, value in [("id", "a"), ("status", "completed")]
    },
    f"{CALL}.async": (earlier_call(), earlier_call(**{"async": True})),
    f"{CALL}.caller[type=direct]": (earlier_call(), earlier_call(caller={"type": "direct"})),
    f"{OUTPUT}.caller[type=direct]": (earlier_output(), earlier_output(caller={"type": "direct"})),
    f"{OUTPUT}.name": (earlier_output(), earlier_output(name="f")),
    f"{FUNCTION}.defer_loading": (tool(), tool(defer_loading=True)),
    f"{FUNCTION}.output_schema": (tool(), tool(output_schema={"type": "string"})),
}


def other_types(name, *accepted):
    """The types that the package allows for the entries of `name`, but for the accepted ones."""
    prefix = f"{name}[type="
    tagged = {path.removeprefix(prefix).split("]")[0] for path in PATHS if path.startswith(prefix)}
    return sorted(tagged - set(accepted))


def types_of(path):
    return sorted({value for each, values in FIELDS if each == path for value in values})


ITEM_TYPES = ("message", "function_call", "function_call_output", "reasoning", "item_reference")
PROGRAM = {"type": "program", "caller_id": "a"}

# Each field with a request that has it, and the name that the refusal must give.
REFUSED = {
    **{
        name: ({name: value}, name)
        for name, value in {
            "background": True,
            "background_options": {"completion_window": "2h"},
            "context_management": [{"type": "compaction"}],
            "conversation": "conv_a",
            "moderation": {"model": "omni"},
            "prompt": {"id": "a"},
        }.items()
    },
    "reasoning.context": (thinking(context="all_turns"), "context"),
    "reasoning.mode": (thinking(mode="pro"), "mode"),
    "reasoning.experimental": (thinking(experimental={"persistent": {}}), "experimental"),
    **{
        f"input[type={kind}]": (items({"type": kind}), kind)
        for kind in other_types("input", *ITEM_TYPES)
    },
    # Two types of item have a fixed role, by which their paths are named.
    "input[role=developer]": (items({"type": "additional_tools"}), "additional_tools"),
    "input[role=user]": (part(kind="input_video"), "input_video"),  # a message with media
    **{
        f"{MESSAGE}.content[type={kind}]": (part(kind=kind), kind)
        for kind in other_types(f"{MESSAGE}.content", "input_text")
    },
    **{
        f"{OUTPUT}.output[type={kind}]": (output_part(kind), kind)
        for kind in other_types(f"{OUTPUT}.output", "input_text")
    },
    f"{CALL}.namespace": (earlier_call(namespace="a"), "namespace"),
    f"{OUTPUT}.namespace": (earlier_output(namespace="a"), "namespace"),
    f"{CALL}.caller[type=program]": (earlier_call(caller=PROGRAM), "caller"),
    f"{OUTPUT}.caller[type=program]": (earlier_output(caller=PROGRAM), "caller"),
    f"{FUNCTION}.async": (tool(**{"async": True}), "async"),
    f"{FUNCTION}.allowed_callers": (tool(allowed_callers=["programmatic"]), "allowed_callers"),
    **{
        f"tools[type={kind}]": ({"tools": [{"type": kind}]}, kind)
        for kind in other_types("tools", "function")
    },
    **{
        f"tool_choice[type={kind}]": (among_tools({"type": kind}), kind)
        for kind in other_types("tool_choice", "function", "allowed_tools")
    },
}
# The hosted tools that have several names each, so that their fields' paths have no type.
UNTAGGED = ("tools.", "tool_choice.type")
REFUSED_BY_ANY_NAME = [
    *(({"tools": [{"type": kind}]}, kind) for kind in types_of("tools.type")),
    *((among_tools({"type": kind}), kind) for kind in types_of("tool_choice.type")),
]


async def outcome(options):
    """What a request makes the model read and the route answer, or else its refusal."""
    api = FakeApi()
    try:
        response = await api.create(
            **{"input": "Hi", "seed": 1, "max_output_tokens": 50, **options}
        )
    except Refusal as refusal:
        return refusal
    return api.take_text_read(), without_ids(response["output"]), response.get("warnings")


def test_every_field_is_sorted():
    whole = [*HARMLESS, *REFUSED]  # whatever lies inside these is settled with them
    listed = [*HONOURED, *HONOURED_ELSEWHERE, *whole]

    def is_sorted(path):
        is_settled = path.startswith(UNTAGGED) or any(is_inside(path, outer) for outer in whole)
        return is_settled or any(is_inside(inner, path) for inner in listed)

    assert sorted(path for path in PATHS if not is_sorted(path)) == []
    assert set(listed) <= PATHS


@pytest.mark.parametrize("path", HONOURED)
async def test_an_honoured_field_changes_the_outcome(path):
    first, second = [await outcome(options) for options in HONOURED[path]]
    assert not isinstance(first, Refusal)
    assert isinstance(second, Refusal) == path.endswith(".strict")
    assert first != second


@pytest.mark.parametrize("path", HARMLESS)
async def test_a_harmless_field_changes_nothing(path):
    without, given = [await outcome(options) for options in HARMLESS[path]]
    assert without == given


async def test_an_unsupported_field_is_refused_by_name():
    for options, name in [*REFUSED.values(), *REFUSED_BY_ANY_NAME]:
        with pytest.raises(Refusal, match=name) as refusal:
            raise await outcome(options)
        assert refusal.value.status == 400
        assert refusal.value.param.startswith(tuple(options))


async def test_every_literal_of_an_honoured_field_is_accepted():
    requests = [
        *(thinking(effort=value) for value in types_of("reasoning.effort")),
        *(thinking(summary=value) for value in types_of("reasoning.summary")),
        *(among_tools(value) for value in types_of("tool_choice")),
        *(message(value) for value in types_of(f"{MESSAGE}.role")),
    ]
    for options in requests:
        assert not isinstance(await outcome(options), Refusal), options
