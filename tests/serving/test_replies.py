"""The shapes of replies, where they end, and the requests that are refused."""

import asyncio
import json

import numpy as np
import pytest

from rwkv_web.errors import FileError, OptionError
from rwkv_web.text.tokenizers import world_tokenizer
from tests.serving.fakes import assistant, serve, user

WORLD = world_tokenizer()


async def chat(service, **options):
    reply = await service.chat.completions.create(**{"messages": [user("Hi")], **options})
    return json.loads(json.dumps(reply, allow_nan=False))


async def texts(service, **options):
    reply = await service.completions.create(**{"prompt": "Once", "max_tokens": 30, **options})
    return [choice["text"] for choice in reply["choices"]]


async def test_a_chat_reply_has_openais_shape():
    service = serve(" Hello.\n\nUser: more")
    reply = await chat(service, model="any", seed=None)
    assert bytes(service.runner.tokens_read).startswith(b"User: Hi\n\nAssistant: Hello.")
    assert (reply["object"], reply["model"]) == ("chat.completion", "fake")
    assert reply["choices"] == [
        {"index": 0, "message": assistant("Hello."), "logprobs": None, "finish_reason": "stop"}
    ]
    timings = reply["usage"].pop("extra")
    assert timings.keys() >= {
        "prefill_tokens_per_s",
        "decode_tokens_per_s",
        "time_to_first_token_s",
    }
    assert reply["usage"] == {
        "prompt_tokens": 20,
        "completion_tokens": 14,
        "total_tokens": 34,
        "prompt_tokens_details": {"cached_tokens": 0},
    }


async def test_a_stream_opens_with_the_role_and_ends_with_the_reason_and_usage():
    stream = await serve(" 好🦢").chat.completions.create(
        messages=[user("Hi")], stream=True, stream_options={"include_usage": True}
    )
    *chunks, last = [chunk async for chunk in stream]
    choices = [chunk["choices"][0] for chunk in chunks]
    deltas = [choice["delta"] for choice in choices]
    assert deltas == [assistant(""), {"content": "好"}, {"content": "🦢"}, {}]
    assert [choice["finish_reason"] for choice in choices] == [None, None, None, "stop"]
    assert (last["choices"], last["usage"]["completion_tokens"]) == ([], 9)
    assert {(c["id"], c["object"]) for c in chunks} == {(last["id"], "chat.completion.chunk")}


@pytest.mark.parametrize(
    ("written", "options", "content", "reason"),
    [
        (" A\n\nB\n\n", {}, "A\n\nB", "stop"),
        (" A\n\nB", {"template": "world"}, "A", "stop"),
        (" A\n\nB", {"template": "World"}, "A", "stop"),
        (" one two", {"stop": ["x", "e t"]}, "on", "stop"),
        (" one two", {"max_completion_tokens": 4}, "one", "length"),
        (" 안녕", {"max_tokens": 6}, "안", "length"),
        (">\nYes", {"thinking": "quick"}, "Yes", "stop"),
        (" two", {"messages": [user("Hi"), assistant("One")]}, " two", "stop"),
        ("User: x", {"messages": [user("Hi"), assistant("One\n\n")]}, "", "stop"),
        ("r: x", {"messages": [user("Hi"), assistant("One\n\nUse")]}, "", "stop"),
        ("ful", {"messages": [user("Hi"), assistant("One\n\nUse")]}, "ful", "stop"),
        ("D x", {"messages": [user("Hi"), assistant("One EN")], "stop": "END"}, "", "stop"),
        (">\nYes", {"thinking": "quick", "stop": "</think>"}, "Yes", "stop"),
    ],
)
async def test_where_a_reply_ends(written, options, content, reason):
    (choice,) = (await chat(serve(written), **options))["choices"]
    assert (choice["message"], choice["finish_reason"]) == (assistant(content), reason)


async def test_a_stop_is_found_whichever_tokens_spell_it():
    written = [11685, 28329, 11, 24281, 59]
    assert WORLD.decode(written) == "好。\n\nUser:"
    assert (await chat(serve(written, WORLD)))["choices"][0]["message"]["content"] == "好。"


async def test_a_thought_is_returned_apart_and_left_out_of_the_history():
    service = serve(">Hm.</think>\nYes", cache_bytes=0)
    message = (await chat(service, thinking="full"))["choices"][0]["message"]
    assert message == assistant("Yes", reasoning_content="Hm.")
    service.runner.tokens_read.clear()
    await chat(service, messages=[user("Hi"), message, user([{"type": "text", "text": "So"}])])
    read = bytes(service.runner.tokens_read)
    assert read == b"User: Hi\n\nAssistant: Yes\n\nUser: So\n\nAssistant:"


@pytest.mark.parametrize("options", [{"temperature": 0}, {"top_p": 0.9}, {}])
async def test_padding_is_never_sampled_and_id_0_ends_the_text(options):
    def model(tokens):
        logits = np.zeros(65536, np.float32)
        logits[65530:] = 90
        logits[33155 if len(tokens) < 3 else 0] = 60
        return logits

    service = serve(model, WORLD)
    assert await texts(service, logit_bias={"65535": 100}, **options) == ["HelloHello"]


async def test_seeds_and_choices():
    service = serve(tokenizer=WORLD)
    several = await texts(service, seed=1, n=3)
    assert len(set(several)) == 3
    assert await texts(service, seed=1, prompt=WORLD.encode("Once")) == several[:1]
    assert await texts(service, seed=-1) != several[:1]
    assert await texts(service) != await texts(service)
    streamed = ["", "", ""]
    options = {"prompt": "Once", "max_tokens": 30, "seed": 1, "n": 3, "stream": True}
    async for chunk in await service.completions.create(**options):
        streamed[chunk["choices"][0]["index"]] += chunk["choices"][0]["text"]
    assert streamed == several


async def test_choices_read_the_prompt_once():
    service = serve(cache_bytes=0)
    await texts(service, prompt="x" * 99 + "y", n=4, max_tokens=1)
    assert bytes(service.runner.tokens_read) == b"x" * 99 + b"yyyy"


async def test_an_empty_prompt_starts_a_document():
    service = serve("a")
    assert await texts(service, prompt="") == ["a"]
    assert service.runner.tokens_read[0] == 0


@pytest.mark.parametrize("n", [1, 2])
async def test_each_prompt_of_a_list_gets_what_it_would_alone(n):
    service, prompts = serve(), ["One", "", [84, 119, 111]]
    alone = [text for p in prompts for text in await texts(service, prompt=p, seed=1, n=n)]
    reply = await service.completions.create(prompt=prompts, seed=1, n=n, max_tokens=30, logprobs=0)
    assert [(c["index"], c["text"]) for c in reply["choices"]] == list(enumerate(alone))
    assert reply["usage"]["prompt_tokens"] == 7
    assert await texts(service, prompt=["One"], seed=1, n=n) == alone[:n]
    with pytest.raises(OptionError, match="limit is 128"):
        await texts(service, prompt=prompts, n=43)


@pytest.mark.parametrize("limit", range(4, 11))
async def test_a_reply_cut_inside_its_stop_shows_none_of_it(limit):
    reply = await chat(serve(" Hi.\n\nUser: more"), max_tokens=limit, logprobs=True)
    (choice,) = reply["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("Hi.", "length")
    assert [entry["token"] for entry in choice["logprobs"]["content"]] == list(" Hi.")
    assert reply["usage"]["completion_tokens"] == limit
    assert await texts(serve(" Hi.\n\nUser:"), max_tokens=limit, stop="\n\nUser:") == [" Hi."]


@pytest.mark.parametrize(
    ("written", "shown"), [("xabd", "xab"), ("xab", "xab"), ("xababc", "xab"), ("xaabc", "xa")]
)
async def test_a_cut_text_that_only_looks_like_a_stop_is_kept(written, shown):
    assert await texts(serve(written), max_tokens=3, stop="abc") == [shown]


async def test_logprobs_are_the_models_own():
    logits = np.full(256, -99, np.float32)
    logits[list(b"abc")] = np.log([0.5, 0.3, 0.2])
    service = serve(lambda _: logits.copy())
    options = {"max_tokens": 2, "temperature": 0, "logit_bias": {99: 50}}
    reply = await chat(service, logprobs=True, top_logprobs=2, **options)
    first, _ = reply["choices"][0]["logprobs"]["content"]
    assert [other["token"] for other in first.pop("top_logprobs")] == ["a", "b"]
    assert first == {"token": "c", "logprob": pytest.approx(np.log(0.2)), "bytes": [99]}
    reply = await service.completions.create(prompt="x", logprobs=1, **options)
    assert reply["choices"][0]["logprobs"] == {
        "tokens": ["c", "c"],
        "token_logprobs": pytest.approx([np.log(0.2)] * 2),
        "top_logprobs": [{"a": pytest.approx(np.log(0.5))}] * 2,
        "text_offset": [0, 1],
    }


async def test_logprobs_show_nothing_of_a_stop():
    reply = await chat(serve("a\nb\n\nUser:"), logprobs=True)
    assert [entry["token"] for entry in reply["choices"][0]["logprobs"]["content"]] == list("a\nb")


@pytest.mark.parametrize("n", [1, 3])
@pytest.mark.parametrize("how", ["close", "cancel"])
async def test_interrupting_stops_the_work_and_harms_nothing(n, how):
    service = serve()
    expected = await texts(service, seed=1)
    options = {"prompt": "Once", "n": n, "max_tokens": 10_000, "logit_bias": {0: -100}}
    if how == "close":
        stream = await service.completions.create(stream=True, **options)
        await anext(stream)
        await stream.aclose()
    else:
        task = asyncio.create_task(service.completions.create(**options))
        while service.runner.open_sequences < n:
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
    assert service.runner.open_sequences == 0
    assert await texts(service, seed=1) == expected


async def test_a_failure_in_one_choice_ends_them_all():
    def model(tokens):
        raise FileError("broken")

    service = serve(model)
    with pytest.raises(FileError, match="broken"):
        await texts(service, n=3)
    assert service.runner.open_sequences == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"temprature": 1}, "Did you mean temperature"),
        ({"self": 1}, "self is not supported"),
        ({"temperature": "1"}, "temperature must be a number"),
        ({"temperature": float("nan")}, "temperature"),
        ({"top_p": 1.1}, "top_p"),
        ({"max_tokens": 1.5}, "whole number"),
        ({"max_tokens": True}, "max_tokens"),
        ({"seed": 10**5000}, "seed"),
        ({"n": 129}, "128"),
        ({"stream": 1}, "true or false"),
        ({"stream_options": {"other": True}}, "stream_options.other"),
        ({"stop": [1]}, "stop"),
        ({"top_logprobs": 2}, "needs logprobs"),
        ({"logit_bias": {"256": 1}}, "0 to 255"),
        ({"logit_bias": {"1": 101}}, "-100 to 100"),
        ({"thinking": "on"}, '"quick"'),
        ({"template": ["chat"]}, "template"),
        ({"messages": None}, "messages is missing"),
        ({"messages": []}, "at least one"),
        ({"messages": ["Hi"]}, r"messages\[0\] must be an object"),
        ({"messages": [{"role": "robot", "content": ""}]}, "role"),
        ({"messages": [user(None)]}, "content is missing"),
        ({"messages": [user([{"type": "image_url"}])]}, "image_url"),
        ({"messages": [user("x" * 2_000_001)]}, "2,000,000"),
        ({"response_format": {"type": "grammar"}}, "response_format.type"),
        ({"response_format": {"type": "json_schema"}}, "json_schema is missing"),
        ({"response_format": {"type": "json_object", "schema": {"if": {}}}}, "if is not"),
        ({"response_format": {"type": "regex", "regex": "a)(b"}}, "closes nothing"),
        ({"response_format": {"type": "regex", "regex": "a^"}}, "No text can match"),
    ],
)
async def test_a_bad_request_is_refused_before_any_work(options, cause):
    with pytest.raises(OptionError, match=cause):
        await chat(serve(), **{"stream": True, **options})


@pytest.mark.parametrize("prompt", [None, 3, ["a", 1], [1, "a"], [256], [-1], [[[1]]], [""] * 129])
async def test_a_bad_prompt_is_refused(prompt):
    with pytest.raises(OptionError, match="prompt"):
        await texts(serve(), prompt=prompt)
