"""Every field of the `openai` package's request types is honoured, harmless, or refused by name.

The types are walked, so a field or a literal that a later release adds fails here until it is
sorted. A field's path is like `messages[role=user].content[type=text].text`.
"""

import typing
from collections.abc import Iterable, Sequence

import pytest
import typing_extensions
from openai.types import CompletionCreateParams, EmbeddingCreateParams
from openai.types.chat import CompletionCreateParams as ChatCreateParams

import rwkv_web
from rwkv_web.errors import OptionError
from tests.serving.fakes import assistant, function_tool, serve, user

pytestmark = pytest.mark.quick

TYPES = {
    "chat": ChatCreateParams,
    "completion": CompletionCreateParams,
    "embedding": EmbeddingCreateParams,
}


def fields_of(annotation, path):
    """The path of each field inside a type, with the literal values that the field allows."""
    if not typing_extensions.is_typeddict(annotation):
        for argument in typing.get_args(annotation):
            yield from fields_of(argument, path)
        return
    hints = typing_extensions.get_type_hints(annotation)
    tag = next((key for key in ("role", "type") if len(literals_of(hints.get(key))) == 1), None)
    if tag:
        path += f"[{tag}={literals_of(hints.pop(tag))[0]}]"
        yield path, []
    for name, hint in hints.items():
        inner = f"{path}.{name}" if path else name
        yield inner, literals_of(hint)
        yield from fields_of(hint, inner)


def literals_of(annotation):
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Literal:
        return list(arguments)
    if origin in (Iterable, Sequence, list, dict):
        return []
    return [value for argument in arguments for value in literals_of(argument)]


def message(role, **fields):
    """A request whose history has a message of this role, in a place where one may stand."""
    calls = [{"id": "a", **function_tool("f", arguments="")}]
    calls += [{"id": "b", **function_tool("g", arguments="")}]
    before = {
        "tool": [assistant(None, tool_calls=calls)],
        "function": [assistant(None, function_call={"name": "f", "arguments": ""})],
    }
    required = {"tool": {"tool_call_id": "a"}, "function": {"name": "f"}}
    entry = {"role": role, "content": "Text", **required.get(role, {}), **fields}
    return {"messages": [*before.get(role, []), entry, user("Hi")]}


def part(role, **fields):
    return message(role, content=[{"type": "text", "text": "Text", **fields}])


def earlier_call(name="f", arguments="{}"):
    return message(
        "assistant", tool_calls=[{"id": "a", **function_tool(name, arguments=arguments)}]
    )


def answered_calls(call_ids, result_ids):
    calls = [{"id": each, **function_tool("f", arguments="")} for each in call_ids]
    results = [
        {"role": "tool", "tool_call_id": each, "content": f"Result {number}"}
        for number, each in enumerate(result_ids)
    ]
    return {"messages": [assistant(None, tool_calls=calls), *results]}


def earlier_function_call(name="f", arguments="{}"):
    return message("assistant", function_call={"name": name, "arguments": arguments})


def tool(name="f", **fields):
    return {"tools": [function_tool(name, **fields)]}


def functions(name="f", **fields):
    return {"functions": [{"name": name, **fields}]}


def among_tools(choice):
    return {"tools": [function_tool("f"), function_tool("g")], "tool_choice": choice}


def among_functions(choice):
    return {"functions": [{"name": "f"}, {"name": "g"}], "function_call": choice}


def allowed(mode="required", name="f"):
    choice = {"mode": mode, "tools": [function_tool(name)]}
    return among_tools({"type": "allowed_tools", "allowed_tools": choice})


def json_schema(**fields):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "x", **fields}}}


def streamed(**options):
    return {"stream": True, "stream_options": options}


UNENFORCEABLE = {"type": "object", "properties": {"a": {"format": "jwt"}}}
BREAKPOINT = {"mode": "explicit", "ttl": "30m"}
TEXT_ROLES = ["system", "developer", "user", "assistant", "tool"]
REPLY = "messages[role=assistant]"
CALL = f"{REPLY}.tool_calls[type=function]"
FUNCTION = "tools[type=function].function"
ALLOWED = "tool_choice[type=allowed_tools].allowed_tools"
SCHEMA = "response_format[type=json_schema].json_schema"

# Each field with two requests that differ in it, and so must be answered differently.
HONOURED_IN_BOTH = {
    "temperature": ({}, {"temperature": 0.1}),
    "top_p": ({}, {"top_p": 0.05}),
    "presence_penalty": ({}, {"presence_penalty": -9}),
    "frequency_penalty": ({}, {"frequency_penalty": -9}),
    "logit_bias": ({}, {"logit_bias": {"97": 100}}),
    "max_tokens": ({}, {"max_tokens": 2}),
    "n": ({}, {"n": 2}),
    "seed": ({}, {"seed": 2}),
    "stop": ({"logit_bias": {"97": 100}}, {"logit_bias": {"97": 100}, "stop": "aa"}),
    "stream": ({}, {"stream": True}),
    "stream_options.include_usage": (streamed(), streamed(include_usage=True)),
}
HONOURED = {
    "chat": {
        **HONOURED_IN_BOTH,
        "max_completion_tokens": ({}, {"max_completion_tokens": 2}),
        "logprobs": ({}, {"logprobs": True}),
        "top_logprobs": ({"logprobs": True}, {"logprobs": True, "top_logprobs": 1}),
        "reasoning_effort": ({}, {"reasoning_effort": "low"}),
        **{
            f"messages[role={role}].content[type=text].text": (part(role), part(role, text="More"))
            for role in TEXT_ROLES
        },
        "messages[role=function].content": (message("function"), message("function", content=None)),
        "messages[role=tool].tool_call_id": (
            answered_calls("ab", "ab"),
            answered_calls("ab", "ba"),
        ),
        f"{REPLY}.refusal": (
            message("assistant", content=None),
            message("assistant", content=None, refusal="No"),
        ),
        f"{REPLY}.content[type=refusal].refusal": (
            message("assistant", content=[]),
            message("assistant", content=[{"type": "refusal", "refusal": "No"}]),
        ),
        f"{CALL}.id": (answered_calls("ab", "ab"), answered_calls("ba", "ab")),
        f"{CALL}.function.name": (earlier_call(), earlier_call("g")),
        f"{CALL}.function.arguments": (earlier_call(), earlier_call(arguments='{"a":1}')),
        f"{REPLY}.function_call.name": (earlier_function_call(), earlier_function_call("g")),
        f"{REPLY}.function_call.arguments": (
            earlier_function_call(),
            earlier_function_call(arguments='{"a":1}'),
        ),
        f"{FUNCTION}.name": (tool(), tool("g")),
        f"{FUNCTION}.description": (tool(), tool(description="Rain")),
        f"{FUNCTION}.parameters": (tool(), tool(parameters={"type": "object"})),
        f"{FUNCTION}.strict": (
            tool(parameters=UNENFORCEABLE),
            tool(parameters=UNENFORCEABLE, strict=True),
        ),
        "functions.name": (functions(), functions("g")),
        "functions.description": (functions(), functions(description="Rain")),
        "functions.parameters": (functions(), functions(parameters={"type": "object"})),
        "function_call.name": (among_functions({"name": "f"}), among_functions({"name": "g"})),
        "tool_choice[type=function].function.name": (
            among_tools(function_tool("f")),
            among_tools(function_tool("g")),
        ),
        f"{ALLOWED}.mode": (allowed(), allowed("auto")),
        f"{ALLOWED}.tools": (allowed(), allowed(name="g")),
        "parallel_tool_calls": tuple(
            allowed()
            | {"logit_bias": {"91": 100, "44": 100}, "max_tokens": 120}  # "[" and ","
            | {"parallel_tool_calls": parallel}
            for parallel in (True, False)
        ),
        "response_format[type=json_object]": ({}, {"response_format": {"type": "json_object"}}),
        f"{SCHEMA}.schema": (json_schema(), json_schema(schema={"const": 1})),
        f"{SCHEMA}.strict": (
            json_schema(schema=UNENFORCEABLE, strict=False),
            json_schema(schema=UNENFORCEABLE, strict=True),
        ),
    },
    "completion": {
        **HONOURED_IN_BOTH,
        "prompt": ({}, {"prompt": "Other"}),
        "echo": ({}, {"echo": True}),
        "logprobs": ({}, {"logprobs": 0}),
    },
    "embedding": {
        "input": ({}, {"input": "Other"}),
        "encoding_format": ({}, {"encoding_format": "base64"}),
    },
}

# Each field with a request that lacks it and one that has it, which must be answered alike.
HARMLESS_IN_ALL = {"model": ({}, {"model": "gpt"}), "user": ({}, {"user": "ada"})}
OBFUSCATION = {
    "stream_options.include_obfuscation": (streamed(), streamed(include_obfuscation=True))
}
HARMLESS = {
    "chat": {
        **HARMLESS_IN_ALL,
        **OBFUSCATION,
        "metadata": ({}, {"metadata": {"a": "b"}}),
        "store": ({}, {"store": True}),
        "service_tier": ({}, {"service_tier": "flex"}),
        "safety_identifier": ({}, {"safety_identifier": "a"}),
        "prediction": ({}, {"prediction": {"type": "content", "content": "Hello"}}),
        "prompt_cache_key": ({}, {"prompt_cache_key": "a"}),
        "prompt_cache_options": ({}, {"prompt_cache_options": BREAKPOINT}),
        "prompt_cache_retention": ({}, {"prompt_cache_retention": "24h"}),
        "modalities": ({}, {"modalities": ["text"]}),
        "verbosity": ({}, {"verbosity": "medium"}),
        "response_format[type=text]": ({}, {"response_format": {"type": "text"}}),
        f"{SCHEMA}.name": (json_schema(), json_schema(name="other")),
        f"{SCHEMA}.description": (json_schema(), json_schema(description="A thing")),
        **{
            f"messages[role={role}].name": (message(role), message(role, name="Ada"))
            for role in ["system", "developer", "user", "assistant", "function"]
        },
        **{
            f"messages[role={role}].content[type=text].prompt_cache_breakpoint": (
                part(role),
                part(role, prompt_cache_breakpoint=BREAKPOINT),
            )
            for role in TEXT_ROLES
        },
    },
    "completion": {
        **HARMLESS_IN_ALL,
        **OBFUSCATION,
        "best_of": ({"n": 2}, {"n": 2, "best_of": 2}),
        "suffix": ({}, {"suffix": ""}),
    },
    "embedding": {**HARMLESS_IN_ALL, "dimensions": ({}, {"dimensions": 128})},
}

# Each field with a request that has it, and the name that the refusal must give.
REFUSED = {
    "chat": {
        "audio": ({"audio": {"format": "wav", "voice": "ash"}}, "audio"),
        "modalities": ({"modalities": ["text", "audio"]}, "modalities"),
        "moderation": ({"moderation": {"model": "omni"}}, "moderation"),
        "verbosity": ({"verbosity": "low"}, "verbosity"),
        "web_search_options": ({"web_search_options": {}}, "web_search_options"),
        **{
            f"messages[role=user].content[type={kind}]": (
                message("user", content=[{"type": kind, kind: {}}]),
                kind,
            )
            for kind in ["image_url", "input_audio", "file"]
        },
        f"{REPLY}.audio": (message("assistant", audio={"id": "a"}), "audio"),
        f"{REPLY}.tool_calls[type=custom]": (
            message("assistant", tool_calls=[{"id": "a", "type": "custom", "custom": {}}]),
            "custom",
        ),
        "tools[type=custom]": ({"tools": [{"type": "custom", "custom": {"name": "f"}}]}, "custom"),
        "tool_choice[type=custom]": (among_tools({"type": "custom", "custom": {}}), "custom"),
    },
    "completion": {
        "best_of": ({"best_of": 2}, "best_of"),
        "suffix": ({"suffix": "."}, "suffix"),
    },
    "embedding": {"dimensions": ({"dimensions": 2}, "dimensions")},
}


def cases_of(table):
    return [(kind, path) for kind in table for path in table[kind]]


def is_inside(path, outer):
    return path == outer or path.startswith((f"{outer}.", f"{outer}["))


async def outcome(kind, options):
    """What a request makes the model read and the service answer, or else its refusal."""
    if kind == "embedding":
        async with await rwkv_web.load(backend="cpu") as engine:
            return await engine.embeddings.create(**{"input": "Hi", **options})
    service = serve()
    request = {"seed": 1, "max_tokens": 50, **options}
    try:
        if kind == "chat":
            reply = await service.chat.completions.create(**{"messages": [user("Hi")], **request})
        else:
            reply = await service.completions.create(**{"prompt": "Hi", **request})
    except OptionError as refusal:
        return refusal
    chunks = [chunk async for chunk in reply] if "stream" in options else [reply]
    answers = [(without_ids(chunk["choices"]), chunk.warnings) for chunk in chunks]
    return service.runner.tokens_read, answers


def without_ids(value):
    if isinstance(value, dict):
        return {key: without_ids(item) for key, item in value.items() if key != "id"}
    if isinstance(value, list):
        return [without_ids(item) for item in value]
    return value


@pytest.mark.parametrize("kind", TYPES)
def test_every_field_is_sorted(kind):
    paths = {path for path, _ in fields_of(TYPES[kind], "")}
    whole = [*HARMLESS[kind], *REFUSED[kind]]  # whatever lies inside these is settled with them
    listed = [*HONOURED[kind], *whole]

    def is_sorted(path):
        is_settled = any(is_inside(path, outer) for outer in whole)
        return is_settled or any(is_inside(inner, path) for inner in listed)

    assert sorted(path for path in paths if not is_sorted(path)) == []
    assert set(listed) <= paths


@pytest.mark.parametrize(("kind", "path"), cases_of(HONOURED))
async def test_an_honoured_field_changes_the_outcome(kind, path):
    first, second = [await outcome(kind, options) for options in HONOURED[kind][path]]
    assert not isinstance(first, OptionError)
    assert isinstance(second, OptionError) == path.endswith(".strict")
    assert first != second


@pytest.mark.parametrize(("kind", "path"), cases_of(HARMLESS))
async def test_a_harmless_field_changes_nothing(kind, path):
    without, given = [await outcome(kind, options) for options in HARMLESS[kind][path]]
    assert without == given


@pytest.mark.parametrize(("kind", "path"), cases_of(REFUSED))
async def test_an_unsupported_field_is_refused_by_name(kind, path):
    options, name = REFUSED[kind][path]
    with pytest.raises(OptionError, match=name) as refusal:
        raise await outcome(kind, options)
    assert refusal.value.details["option"].startswith(path.split("[")[0])


@pytest.mark.parametrize("name", ["reasoning_effort", "tool_choice", "function_call"])
async def test_every_literal_of_an_honoured_field_is_accepted(name):
    values = dict(fields_of(ChatCreateParams, ""))[name]
    assert values
    for value in values:
        tools = functions() if name == "function_call" else tool()
        assert not isinstance(await outcome("chat", tools | {name: value}), OptionError)
