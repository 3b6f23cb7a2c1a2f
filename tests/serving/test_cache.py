"""The prefix cache: what is read again, and that no result depends on it."""

from random import Random

import pytest

from rwkv_web.text.tokenizers import ByteTokenizer, world_tokenizer
from tests.serving.fakes import FakeState, assistant, serve, user

THREE_TURNS = [user("One"), assistant("1"), user("Two"), assistant("2"), user("Three")]


async def read_for(service, messages):
    """The text that the model had to read, and the cached tokens that the reply reports."""
    service.runner.tokens_read.clear()
    reply = await service.chat.completions.create(messages=messages, max_tokens=1)
    cached = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
    assert reply["usage"]["prompt_tokens"] == cached + len(service.runner.tokens_read)
    return bytes(service.runner.tokens_read).decode(), cached


@pytest.mark.parametrize("state_bytes", [1000, 33 << 20])  # that of the released 7B
async def test_a_chat_reads_only_the_previous_reply_and_the_new_message(monkeypatch, state_bytes):
    monkeypatch.setattr(FakeState, "nbytes", state_bytes)
    service = serve()
    assert await read_for(service, THREE_TURNS[:1]) == ("User: One\n\nAssistant:", 0)
    assert await read_for(service, THREE_TURNS[:3]) == (
        "Assistant: 1\n\nUser: Two\n\nAssistant:",
        11,
    )
    await read_for(service, THREE_TURNS)
    edited = [*THREE_TURNS[:2], user("2?")]
    assert await read_for(service, edited) == ("Assistant: 1\n\nUser: 2?\n\nAssistant:", 11)
    assert (await read_for(service, THREE_TURNS))[0] == "Assistant:"


async def test_a_history_read_in_one_go_can_be_edited_and_its_system_text_reused():
    service = serve()
    system = {"role": "system", "content": "Be brief."}
    await read_for(service, [system, *THREE_TURNS])
    read, _ = await read_for(service, [system, *THREE_TURNS[:2], user("2?")])
    assert read == "Assistant: 1\n\nUser: 2?\n\nAssistant:"
    assert (await read_for(service, [system, user("New")]))[0] == "User: New\n\nAssistant:"


async def test_a_long_history_is_not_tokenized_again():
    class Counting(ByteTokenizer):
        characters = 0

        def encode(self, text):
            self.characters += len(text)
            return super().encode(text)

    tokenizer = Counting()
    service = serve(tokenizer=tokenizer)
    history = [*THREE_TURNS[:4] * 400, user("Last")]
    await read_for(service, history)
    tokenizer.characters = 0
    read, cached = await read_for(service, [*history, assistant("Yes"), user("More")])
    assert cached > 20_000
    assert tokenizer.characters == len(read) < 50


async def test_a_chat_has_the_tokens_of_its_whole_text():
    service = serve(tokenizer=world_tokenizer())
    messages = [user("你好。"), assistant("好。"), user("Hi!")]
    await service.chat.completions.create(messages=messages, max_tokens=1)
    text = "User: 你好。\n\nAssistant: 好。\n\nUser: Hi!\n\nAssistant:"
    assert service.runner.tokens_read == world_tokenizer().encode(text)


@pytest.mark.parametrize("cache_bytes", [5000, 10**6])
async def test_no_result_depends_on_the_cache(cache_bytes):
    warm, cold = (serve(None, world_tokenizer(), cache_bytes=size) for size in (cache_bytes, 0))
    random = Random(0)
    words = [" inter", "nation", "al", "。", "\n", "\n\n", " a b c" * 30]
    prompts, chats, hits = [""], [[]], 0
    for seed in range(60):
        more = "".join(random.choices(words, k=random.randint(1, 3)))
        prompt, messages = random.choice(prompts) + more, [*random.choice(chats), user(more)]
        options = {"seed": seed, "max_tokens": 3, "n": 1 + seed % 2}
        texts = [await s.completions.create(prompt=prompt, **options) for s in (warm, cold)]
        turns = [
            await s.chat.completions.create(messages=messages, **options) for s in (warm, cold)
        ]
        for first, second in (texts, turns):
            assert first["choices"] == second["choices"]
            assert first["usage"]["prompt_tokens"] == second["usage"]["prompt_tokens"]
            hits += first["usage"]["prompt_tokens_details"]["cached_tokens"] > 0
        prompts += [prompt, prompt + texts[0]["choices"][0]["text"]]
        chats.append([*messages, turns[0]["choices"][0]["message"]])
        assert warm.cache.nbytes <= cache_bytes
    assert hits > (5 if cache_bytes == 5000 else 90)


async def test_completions_reuse_a_repeated_a_continued_and_a_shared_prompt():
    service = serve("xyz")

    async def cached(prompt):
        reply = await service.completions.create(prompt=prompt, max_tokens=3)
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    start = "a" * 300
    assert await cached(start + "first") == 0
    assert await cached(start + "first") == 304
    assert await cached(start + "firstxyz and on") == 307
    assert await cached(start + "second") == 192
    assert await cached(start + "third") == 300


async def test_another_fingerprint_finds_nothing_in_the_cache():
    service = serve()
    await read_for(service, THREE_TURNS)
    service.change_weights("with an adapter")
    assert (await read_for(service, THREE_TURNS))[1] == 0


async def test_a_state_from_before_a_change_of_model_is_not_used():
    service = serve("abc")
    stream = await service.completions.create(prompt="Once", stream=True)
    await anext(stream)
    service.change_weights("with an adapter")
    assert [chunk async for chunk in stream]
    reply = await service.completions.create(prompt="Onceabc")
    assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
