"""/v1/responses: its replies and events, and the store behind `previous_response_id`."""

import json
from itertools import groupby

import openai
import pytest
from pydantic import BaseModel

from rwkv_web.errors import DeviceLostError
from rwkv_web.routes import Routes
from rwkv_web.routes.responses import ResponseStore
from rwkv_web.serving.cache import Entry, PinnedStates
from rwkv_web.text.tokenizers import ByteTokenizer
from tests.api.responses import (
    FakeApi,
    Refusal,
    call,
    call_output,
    function,
    text_of,
    without_ids,
)
from tests.serving.fakes import FakeState, assistant, scripted, user

TWO_CALLS = '```json\n[{"name":"f","arguments":{"a":1}},{"name":"g","arguments":{"a":2}}]'
TOOLS = [function(name, parameters={"type": "object"}) for name in "fg"]
LETTERS = {"logit_bias": dict.fromkeys(range(97, 123), 50), "seed": 1, "max_output_tokens": 8}
MESSAGE_EVENTS = [
    *("output_item.added", "content_part.added", "output_text.delta"),
    *("output_text.done", "content_part.done", "output_item.done"),
]
THOUGHT_EVENTS = [name.replace("output_text", "reasoning_text") for name in MESSAGE_EVENTS]
SUMMARY_EVENTS = [
    name.replace("output_text", "reasoning_summary_text").replace("content", "reasoning_summary")
    for name in MESSAGE_EVENTS
]
CALL_EVENTS = [
    *("output_item.added", "function_call_arguments.delta"),
    *("function_call_arguments.done", "output_item.done"),
]
THINKS = ">Hm.</think>Yes."
# What the model writes, the request, the events of its items, and each item's text.
REPLIES = {
    "text": (" Yes.", {}, MESSAGE_EVENTS, ["Yes."]),
    "logprobs": (" Yes.", {"top_logprobs": 2}, MESSAGE_EVENTS, ["Yes."]),
    "thought": (
        THINKS,
        {"reasoning": {"effort": "medium"}},
        THOUGHT_EVENTS + MESSAGE_EVENTS,
        ["Hm.", "Yes."],
    ),
    "summary": (
        THINKS,
        {"reasoning": {"effort": "medium", "summary": "auto"}},
        SUMMARY_EVENTS + MESSAGE_EVENTS,
        ["Hm.", "Yes."],
    ),
    "calls": (f" {TWO_CALLS}", {"tools": TOOLS}, CALL_EVENTS * 2, ['{"a":1}', '{"a":2}']),
    "nothing": ("", {}, [name for name in MESSAGE_EVENTS if "delta" not in name], [""]),
}


def text_in(item):
    if item["type"] == "function_call":
        return item["arguments"]
    return (item.get("content") or item["summary"])[0]["text"]


def script(*replies):
    """The tokens of these replies, each with the id that ends a text."""
    return [token for reply in replies for token in [*reply.encode(), 0]]


async def churn(api):
    """Other requests, after which the prefix cache holds nothing that it held before."""
    for number in range(4):
        await api.create(input=f"Other {number}", store=False, max_output_tokens=0)
    api.take_text_read()


@pytest.mark.quick
@pytest.mark.parametrize("case", REPLIES)
async def test_a_stream_announces_each_item_and_ends_with_the_whole_response(case):
    written, request, item_events, texts = REPLIES[case]
    whole = await FakeApi(written).create(input="Hi", **request)
    events = await FakeApi(written).stream(input="Hi", **request)
    names = [name for name, _ in groupby(e["type"].removeprefix("response.") for e in events)]
    assert names == ["created", "in_progress", *item_events, "completed"]
    assert events[0]["response"]["output"] == []
    last = events[-1]["response"]
    assert without_ids(last) == without_ids(whole)
    assert [text_in(item) for item in whole["output"]] == texts
    for index, item in enumerate(last["output"]):
        own = [event for event in events if event.get("output_index") == index]
        assert "".join(event.get("delta", "") for event in own) == texts[index]
        assert {event.get("item_id") or event["item"]["id"] for event in own} == {item["id"]}
        assert own[-1]["item"] == item and item["status"] == "completed"


async def test_usage_counts_the_input_the_reply_and_its_thought():
    response = await FakeApi(THINKS).create(input="Hi", reasoning={"effort": "medium"})
    read, written = len("User: Hi\n\nAssistant: <think"), len(THINKS) + 1
    assert response["usage"] == {
        "input_tokens": read,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": written,
        "output_tokens_details": {"reasoning_tokens": len("Hm.")},
        "total_tokens": read + written,
    }


async def test_log_probabilities_are_those_of_a_chat():
    options = {"seed": 1, "top_logprobs": 2, "logit_bias": LETTERS["logit_bias"]}
    api = FakeApi()
    response = await api.create(input="Hi", max_output_tokens=5, **options)
    chat = await api.service.chat.completions.create(
        messages=[user("Hi")], max_tokens=5, logprobs=True, **options
    )
    assert response["output"][0]["content"][0]["logprobs"] == chat.choices[0].logprobs.content


async def test_a_reply_that_runs_out_of_tokens_is_incomplete():
    *_, last = await FakeApi(" Yes.").stream(input="Hi", max_output_tokens=3)
    response = last["response"]
    assert last["type"] == "response.incomplete" and text_of(response) == "Ye"
    assert response["status"] == response["output"][0]["status"] == "incomplete"
    assert response["incomplete_details"] == {"reason": "max_output_tokens"}


async def test_a_failure_in_mid_stream_is_an_event_and_stores_nothing():
    tokens = scripted(list(b" Ye"), len(ByteTokenizer().token_bytes))

    def model(read):
        if bytes(read).endswith(b"Ye"):
            raise DeviceLostError("The GPU went away.")
        return tokens(read)

    api = FakeApi(model)
    *_, error, failed = await api.stream(input="Hi")
    assert error["code"] == error["error"]["code"] == "device-lost"
    assert failed["response"]["error"]["message"] == "The GPU went away."
    assert api.store.text_bytes == 0


async def test_closing_a_stream_stops_the_model():
    api = FakeApi()
    request = {"input": "Hi", "stream": True, **LETTERS, "max_output_tokens": 10**6}
    events = await api.send("POST", "responses", request)
    while "output_text.delta" not in await anext(events):
        pass
    assert api.service.runner.open_sequences == 1
    await events.aclose()
    assert api.service.runner.open_sequences == 0


@pytest.mark.quick
async def test_a_follow_up_reads_only_what_is_new_whatever_the_cache_has_lost():
    api = FakeApi(script(" One.", " Two.", " Three.", " Four."), cache_bytes=2500)
    first = await api.create(input="A", instructions="Count.")
    await churn(api)
    second = await api.create(input="B", instructions="Count.", previous_response_id=first["id"])
    assert api.take_text_read() == "\n\nUser: B\n\nAssistant: Two."
    before = len("System: Count.\n\nUser: A\n\nAssistant: One.")
    assert second["usage"]["input_tokens_details"]["cached_tokens"] == before

    await churn(api)
    await api.create(input="C", instructions="Count.", previous_response_id=first["id"])
    assert api.take_text_read() == "\n\nUser: C\n\nAssistant: Three."  # a branch

    await api.create(input="D", previous_response_id=second["id"])  # instructions do not carry over
    assert api.take_text_read().startswith("User: A\n\nAssistant: One.\n\nUser: B\n\n")


async def test_a_follow_up_to_a_thought_reads_again_only_the_turn_that_changed():
    api = FakeApi(script(THINKS, THINKS, THINKS), cache_bytes=2500)
    previous = None
    for text in "ABC":
        await churn(api)
        options = {"reasoning": {"effort": "high"}, "previous_response_id": previous}
        history = [user("Long ago"), assistant("Yes.")] if previous is None else []
        previous = (await api.create(input=[*history, user(text)], **options))["id"]
    read = "Assistant: Yes.\n\nUser: B\n\nAssistant: Yes.\n\nUser: C (think a lot)\n\nAssistant:"
    assert api.take_text_read() == f"{read} <think{THINKS}"


async def test_a_follow_up_answers_as_the_whole_conversation_does():
    api = FakeApi()
    first = await api.create(input="A", **LETTERS)
    stored = await api.create(input="B", previous_response_id=first["id"], **LETTERS)
    referred = await api.create(
        input=[user("A"), {"type": "item_reference", "id": first["output"][0]["id"]}, user("B")],
        **LETTERS,
    )
    whole = await FakeApi().create(input=[user("A"), *first["output"], user("B")], **LETTERS)
    assert text_of(stored) == text_of(referred) == text_of(whole) != text_of(first)


async def test_a_reply_that_the_history_spells_otherwise_is_read_again():
    api = FakeApi(script("  One.", " Two."), cache_bytes=2500)
    first = await api.create(input="A")
    await churn(api)
    await api.create(input="B", previous_response_id=first["id"])
    assert api.take_text_read() == "Assistant: One.\n\nUser: B\n\nAssistant: Two."


async def test_a_response_that_only_reads_adds_no_turn():
    api = FakeApi(" One.", cache_bytes=2500)
    warm = await api.create(input="A", prompt_cache_options={"prewarm": True})
    await churn(api)
    await api.create(previous_response_id=warm["id"])
    assert api.take_text_read() == "Assistant: One."


async def test_too_many_log_probabilities_are_refused(monkeypatch):
    monkeypatch.setattr("rwkv_web.routes.responses.output.MAX_LOGPROBS", 20)
    with pytest.raises(Refusal, match="at most 20 log"):
        await FakeApi().create(input="Hi", top_logprobs=2, **LETTERS)


async def test_another_model_reads_the_conversation_again():
    api = FakeApi(script(" One.", " Two."))
    first = await api.create(input="A")
    api.service.change_weights("other")
    api.take_text_read()
    await api.create(input="B", previous_response_id=first["id"])
    assert api.take_text_read().startswith("User: A\n\nAssistant: One.")


async def test_outputs_follow_stored_calls_in_the_order_of_the_calls():
    api = FakeApi(f" {TWO_CALLS} Done.")
    first = await api.create(input="Hi", tools=TOOLS)
    one, two = (item["call_id"] for item in first["output"])
    api.take_text_read()
    outputs = [call_output(two, "Two"), call_output(one, "One")]
    await api.create(input=outputs, tools=TOOLS, previous_response_id=first["id"])
    results = "User: Function output:\nOne\n\nUser: Function output:\nTwo"
    assert api.take_text_read() == f"]\n```\n\n{results}\n\nAssistant: Done."


async def test_store_false_keeps_nothing_and_a_response_can_be_fetched_and_deleted():
    api = FakeApi()
    unstored = await api.create(input="A", store=False, **LETTERS)
    assert api.store.text_bytes == api.store.state_bytes == 0
    stored = await api.create(input="A", metadata={"a": "b"}, **LETTERS)
    route = f"responses/{stored['id']}"
    assert json.loads(await api.send("GET", route)) == stored
    assert json.loads(await api.send("DELETE", route))["deleted"]
    assert api.store.text_bytes == api.store.state_bytes == 0

    for response in (unstored, stored):
        with pytest.raises(Refusal, match="is not stored") as refusal:
            await api.create(input="B", previous_response_id=response["id"])
        assert (refusal.value.status, refusal.value.code) == (400, "previous_response_not_found")
        with pytest.raises(Refusal, match="is not stored") as refusal:
            await api.create(input=[{"id": response["output"][0]["id"]}, user("B")])
        assert (refusal.value.status, refusal.value.param) == (404, "input[0].id")


@pytest.mark.parametrize(
    ("limit", "texts", "states"),
    [
        ({"max_responses": 3}, "ade", "ade"),
        ({"max_text_bytes": 3 * len('{"id": "a"}[]')}, "ade", "ade"),
        ({"max_state_bytes": 2500}, "abcde", "de"),
        ({"max_state_bytes": 1}, "abcde", "e"),
        ({"max_text_bytes": 1}, "", ""),
    ],
)
def test_the_store_stays_within_each_limit(limit, texts, states):
    store = ResponseStore(**limit)

    def holds(name):
        try:
            return bool(store.response(name))
        except Exception as error:
            assert error.status == 404
            return False

    for name in "abcde":
        pinned = PinnedStates()
        pinned.put("model", b"", Entry(FakeState(()), 0))
        assert store.add({"id": name}, [], pinned) == bool(texts)
        holds("a")  # which is therefore never the least recently used
    assert "".join(filter(holds, "abcde")) == texts
    assert "".join(name for name in "abcde" if store.states_after(name).nbytes) == states
    assert store.state_bytes == FakeState.nbytes * len(states)


async def test_a_long_conversation_evicts_its_own_old_states_first():
    store = ResponseStore(max_state_bytes=2 * FakeState.nbytes)
    for name, follows in [("other", ""), ("a", ""), ("b", "a"), ("c", "b")]:
        pinned = PinnedStates()
        pinned.put("model", b"", Entry(FakeState(()), 0))
        store.add({"id": name}, [], pinned, follows)
    assert store.states_after("other").nbytes and store.states_after("c").nbytes


@pytest.mark.parametrize(
    ("request_", "param"),
    [
        ({"input": None}, "input"),
        ({"input": []}, "input"),
        ({"input": 5}, "input"),
        ({"input": "a" * 2_000_001}, "input"),
        ({"input": ["Hi"]}, "input[0]"),
        ({"input": [{"role": "tool", "content": "Hi"}]}, "input[0].role"),
        ({"input": [user("Hi"), call()]}, "input"),
        ({"input": [call(), user("Hi"), call_output()]}, "input[2].call_id"),
        (
            {"input": [user("Hi"), assistant("{")], "text": {"format": {"type": "json_object"}}},
            "input",
        ),
        ({"messages": [user("Hi")]}, "messages"),
        ({"n": 2}, "n"),
        ({"state": "a"}, "state"),
        ({"temperature": -1}, "temperature"),
        ({"max_output_tokens": -1}, "max_output_tokens"),
        ({"reasoning": {"effort": "some"}}, "reasoning.effort"),
        ({"tools": [function("no spaces")]}, "tools[0].name"),
        ({"tool_choice": function()}, "tool_choice"),
        ({"metadata": {"a": 1}}, "metadata"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format.schema"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_bad_request_is_refused_by_its_own_name_before_a_stream_starts(request_, param):
    with pytest.raises(Refusal) as refusal:
        await FakeApi().stream(**{"input": "Hi", **request_})
    assert (refusal.value.status, refusal.value.param) == (400, param)


async def test_an_unknown_option_is_ignored_and_named():
    response = await FakeApi("").create(input=[user("Hi") | {"mood": 1}], colour="red")
    assert [warning.split("`")[1] for warning in response["warnings"]] == ["input[].mood", "colour"]


class Mood(BaseModel):
    glad: bool


async def test_the_openai_package_on_the_port(api, engine):
    responses = api.client.responses
    request = {"model": "rwkv", "temperature": 0}
    async with responses.stream(input="My name is Ada.", **request) as stream:
        first = await stream.get_final_response()
    assert "Ada" in first.output_text

    engine.service.cache.clear()
    question = "What is my name?"
    second = await responses.create(input=question, previous_response_id=first.id, **request)
    whole = [user("My name is Ada."), assistant(first.output_text), user(question)]
    assert "Ada" in second.output_text
    assert second.usage.input_tokens_details.cached_tokens >= first.usage.total_tokens - 1
    engine.service.cache.clear()
    assert (await responses.create(input=whole, **request)).output_text == second.output_text

    parsed = await responses.parse(input="Hi", text_format=Mood, **request)
    assert isinstance(parsed.output_parsed, Mood)
    assert await responses.retrieve(second.id) == second
    await responses.delete(second.id)
    with pytest.raises(openai.NotFoundError):
        await responses.retrieve(second.id)


async def test_an_engine_keeps_its_responses_from_one_fetch_to_the_next(engine):
    body = json.dumps({"input": "Hi", "max_output_tokens": 1}).encode()
    created = await Routes(engine).answer("POST", "/v1/responses", body)
    path = f"/v1/responses/{json.loads(created.body)['id']}"
    assert (await Routes(engine).answer("GET", path, b"")).body == created.body
