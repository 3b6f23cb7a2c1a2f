"""`shared: true`: several tabs on one engine, and what happens when the tab that holds it goes."""

import json
from dataclasses import replace

import pytest

from tests.support.adapters import keyed, random_pairs, random_state
from tests.support.browser import Script, serving
from tests.support.devtools import plain_chromium, until
from tests.support.library import file_of, native_reply, speller
from tests.support.repeats import by_default
from tests.support.tabs import CUT_OFF, crash, pythons_in, wait_until_no_python

WEIGHTS = speller()
MODEL = file_of(WEIGHTS)
LORA = file_of(keyed(random_pairs(WEIGHTS)), "f32")
STATE = file_of({name: 8 * value for name, value in random_state().items()}, "f32")
SEEDED = {"max_tokens": 40, "temperature": 1, "seed": 5, "presence_penalty": 0.5}

HELPERS = """
    globalThis.messages = [{ role: "user", content: "Hello" }];
    globalThis.say = async (options) =>
      (await engine.chat.completions.create({ messages, ...options })).choices[0].message.content;
    globalThis.stream = async (options) => {
      const texts = [], ids = new Set(), endings = [];
      const chunks = await engine.chat.completions.create({ messages, ...options, stream: true });
      for await (const { id, choices: [{ index, delta, finish_reason }] } of chunks) {
        texts[index] = (texts[index] ?? "") + (delta.content ?? "");
        ids.add(id);
        if (finish_reason) endings.push(finish_reason);
      }
      return { texts, ids: ids.size, endings };
    };
    globalThis.role = async () => (await engine.diagnostics()).shared;
"""
ENDLESS = "{ max_tokens: 100000, logit_bias: { 97: 100 } }"


class Tabs:
    """The tabs of one browser profile, each with a shared `engine`."""

    def __init__(self, context, site, **options):
        self.context, self.site, self.options = context, site, options

    def blank(self):
        tab = Script(self.context.new_page(), self.site)
        tab(HELPERS + CUT_OFF)
        return tab

    def open(self, **changes):
        tab = self.blank()
        script = "globalThis.engine = await createEngine({ ...options, shared: true })"
        tab(script, options=self.options | changes)
        return tab


@pytest.fixture(scope="module")
def files(site):
    named = {"model": MODEL, "lora": LORA, "state": STATE}
    return {name: site.publish(data, f"{name}.safetensors") for name, data in named.items()}


@pytest.fixture(scope="module")
def tabs(cpu_browser, site, files):
    with cpu_browser.new_context() as context:
        tabs = Tabs(context, site, model=files["model"])
        tabs.leader = tabs.open()
        yield tabs


@pytest.fixture
def follower(tabs):
    """A new tab. If it ends up with the model, it is the next test's leader."""
    tab = tabs.open()
    yield tab
    if tab is not tabs.leader:
        tab.page.close()


def test_a_joining_tab_starts_no_python_fetches_nothing_and_has_every_call(tabs, files):
    tab = tabs.blank()
    requests = []
    tab.page.on("request", lambda request: requests.append(request.url))
    tab("globalThis.engine = await createEngine({ model, shared: true })", model=files["model"])
    assert (pythons_in(tab.page), requests) == (0, [])
    assert [each("return role()") for each in (tabs.leader, tab)] == ["leader", "follower"]

    script = """
        const source = await (await fetch(files.lora)).blob();
        const lora = await engine.loadLora({ source, alpha: 8 });
        const state = await engine.loadState(files.state);
        const body = JSON.stringify({ messages });
        const viaFetch = await engine.fetch("/v1/chat/completions", { method: "POST", body });
        const steps = [];
        const examples = [{ text: "Some words." }];
        await engine.tune({ examples, steps: 2, onStep: ({ step }) => steps.push(step) });
        let saved = 0;
        await engine.save(new WritableStream({ write: (bytes) => void (saved += bytes.length) }));
        const signal = AbortSignal.timeout(20);
        return {
          replies: [await say(), await say({ lora }), await say({ state })],
          viaFetch: (await viaFetch.json()).choices[0].message.content,
          embedding: (await engine.embeddings.create({ input: "Hi" })).data[0].embedding,
          logits: [...(await engine.logits([1, 2]))],
          layers: (await engine.inspect(files.model)).layers,
          timed: (await engine.benchmark({ promptTokens: 4, replyTokens: 2, rounds: 1 })).backend,
          aborted: await engine.chat.completions
            .create({ messages, ...ENDLESS }, { signal }).catch((error) => error.name),
          refused: await say({ temperature: -1 }).catch((error) => error.details.option),
          steps, saved,
        }""".replace("ENDLESS", ENDLESS)
    found = tab(script, files=files)
    assert found == tabs.leader(script, files=files)
    adapter = {"source": LORA, "alpha": 8}
    expected = [native_reply(MODEL, **each) for each in ({}, {"lora": [adapter]}, {"state": STATE})]
    assert found["replies"] == expected and len(set(expected)) == 3
    assert (found["viaFetch"], found["steps"]) == (expected[0], [1, 2])
    assert (found["aborted"], found["refused"]) == ("TimeoutError", "temperature")
    assert pythons_in(tab.page) == 0
    tab.page.close()


def test_replies_share_a_batch_and_a_tab_stops_and_changes_only_its_own(tabs, follower, files):
    leader = tabs.leader
    assert leader("return (await engine.diagnostics()).largest_batch") == 1
    follower(f"globalThis.reply = stream({ENDLESS}); reply.then(() => (globalThis.ended = true))")
    assert leader("return say()") == native_reply(MODEL)
    assert leader("return (await engine.diagnostics()).largest_batch") == 2

    leader("engine.interruptGenerate(); await engine.setState(state)", state=files["state"])
    assert leader("return [await say(), engine.info.state]") == [
        native_reply(MODEL, state=STATE),
        "state.safetensors",
    ]
    assert follower("return [await say(), engine.info.state]") == [native_reply(MODEL), None]

    leader("await engine.unload()")
    assert leader("return engine.info") is None
    leader("await engine.load({ model }); await engine.dispose()", model=files["model"])
    assert follower("return [await say(), await role(), globalThis.ended ?? false]") == [
        native_reply(MODEL),
        "follower",
        False,
    ]
    assert follower("engine.interruptGenerate(); return (await reply).endings") == ["abort"]
    assert pythons_in(follower.page) == 0
    leader("globalThis.engine = await createEngine({ model, shared: true })", model=files["model"])


def test_other_adapters_get_a_copy_of_their_own_and_a_failed_change_goes_back(
    tabs, follower, files
):
    failed = "return [await engine.load({ model: 'none.pth' }).catch((e) => e.reason), await say()]"
    assert follower(failed) == ["not-found", native_reply(MODEL)]
    merge = "return [(await engine.setLora(lora)).changed, await say(), await role()]"
    adapted = native_reply(MODEL, lora=[{"source": LORA, "alpha": 8}])
    tensors = len(random_pairs(WEIGHTS))
    assert follower(merge, lora=[{"source": files["lora"], "alpha": 8}]) == [
        tensors,
        adapted,
        "leader",
    ]
    assert tabs.leader("return say()") == native_reply(MODEL)
    assert follower(merge, lora=[]) == [tensors, native_reply(MODEL), "follower"]
    wait_until_no_python(follower.page)


def test_a_call_that_waits_keeps_the_values_that_it_was_given(follower):
    script = """
        const tokens = Uint32Array.of(72, 105);
        void engine.setState(null);
        const text = engine.detokenize(tokens);
        tokens.fill(33);
        return [await text, await engine.detokenize([72, 105])]"""
    waited, expected = follower(script)
    assert waited == expected


def test_a_tab_that_closes_has_its_replies_cancelled(tabs):
    """If they were still being written, they would be in the next batch."""
    count_locks = "Object.values(await navigator.locks.query()).flat().length"
    before = tabs.leader(f"return {count_locks}")
    follower = tabs.open()
    follower(
        f"await engine.chat.completions.create({{ messages, ...{ENDLESS}, n: 3, stream: true }})"
    )
    follower.page.close()
    tabs.leader(f"while ({count_locks} > before); await say()", before=before)
    script = "await say({ n: 8 }); return (await engine.diagnostics()).largest_batch"
    assert tabs.leader(script) == 8


def check_failover(followers, files, take_leader_away):
    """Two followers are in mid-reply and in mid-run. Gives them by their roles afterwards."""
    chatting, tuning = followers
    expected = chatting(
        """await engine.setState(files.state);
        const lora = await engine.loadLora({ source: files.lora, alpha: 8 });
        const expected = await stream({ ...seeded, lora, n: 2 });
        const cut = cutOffAfter(21);
        globalThis.replies = [stream({ ...seeded, lora, n: 2 })];
        await cut;
        replies.push(say());
        return expected""",
        files=files,
        seeded=SEEDED,
    )
    losses = tuning("""
        const options = { examples: [{ text: "Some words." }], steps: 6, saveEvery: 0 };
        const { losses } = await engine.tune(options);
        const cut = cutOffAfter(3);
        globalThis.steps = [];
        globalThis.run = engine.tune({ ...options, onStep: ({ step }) => steps.push(step) });
        await cut;
        return losses""")
    take_leader_away()

    assert chatting("return Promise.all(replies)") == [expected, native_reply(MODEL, state=STATE)]
    assert tuning("return [(await run).losses, steps]") == [losses, [1, 2, 3, 4, 5, 6]]
    chatting("await engine.setState(null)")
    by_role = {each("return role()"): each for each in followers}
    assert by_role.keys() == {"leader", "follower"}
    return by_role


def test_calls_go_on_when_the_leader_crashes(tabs, files):
    gone = tabs.leader.page
    by_role = check_failover([tabs.open(), tabs.open()], files, lambda: crash(gone))
    tabs.leader = by_role["leader"]
    by_role["follower"].page.close()
    gone.close()


@pytest.fixture
def sleepy_tabs(browser_type_launch_args, site, files, tmp_path):
    with plain_chromium(browser_type_launch_args["args"], tmp_path) as browser:
        yield Tabs(browser, site, model=files["model"])


def test_a_frozen_leader_keeps_its_copy_only_if_it_is_alone(sleepy_tabs, files):
    tabs, first = sleepy_tabs, sleepy_tabs.open()
    first("await say()")
    first.page.set_frozen(True)
    first.page.set_frozen(False)
    assert first("return (await engine.diagnostics()).largest_batch") == 1  # so it is the same copy

    check_failover([tabs.open(), tabs.open()], files, lambda: first.page.set_frozen(True))
    first.page.set_frozen(False)
    assert first("return [await say(), await role()]") == [native_reply(MODEL), "follower"]
    until(lambda: tabs.context.count_workers() == 1)


@pytest.mark.full
def test_a_leader_that_comes_back_from_the_back_forward_cache_is_a_follower(
    sleepy_tabs, site, files
):
    tabs, first = sleepy_tabs, sleepy_tabs.open()
    elsewhere = site.publish(b"<!doctype html>", "elsewhere.html")
    check_failover([tabs.open(), tabs.open()], files, lambda: first.page.goto(elsewhere))
    first.page.go_back()
    assert first("return [await say(), await role()]") == [native_reply(MODEL), "follower"]
    until(lambda: tabs.context.count_workers() == 1)


@pytest.mark.full
def test_a_busy_leader_is_kept_and_one_that_freezes_unannounced_is_replaced(sleepy_tabs, files):
    tabs, first = sleepy_tabs, sleepy_tabs.open()
    followers = [tabs.open(), tabs.open()]
    followers[0](f"globalThis.reply = stream({ENDLESS})")
    first("for (const end = Date.now() + 9000; Date.now() < end; );")
    assert followers[0]("engine.interruptGenerate(); await reply; return role()") == "follower"

    first("addEventListener('freeze', (event) => event.stopImmediatePropagation(), true)")
    check_failover(followers, files, lambda: first.page.set_frozen(True))
    first.page.set_frozen(False)
    assert first("return [await say(), await role()]") == [native_reply(MODEL), "follower"]
    until(lambda: tabs.context.count_workers() == 1)


@pytest.mark.full
def test_a_stream_through_fetch_and_a_tool_call_go_on_too(tabs, follower):
    parameters = {"type": "object", "properties": {"a": {"enum": [1, 2]}}, "required": ["a"]}
    tool = {"type": "function", "function": {"name": "f", "parameters": parameters}}
    request = {"tools": [tool], "tool_choice": "required", "max_tokens": 90, "temperature": 1}
    follower(
        """const cut = cutOffAfter(4);
        const body = JSON.stringify({ messages, ...request, stream: true });
        const response = await engine.fetch("/v1/chat/completions", { method: "POST", body });
        globalThis.events = response.text();
        await cut""",
        request=request | {"parallel_tool_calls": False},
    )
    gone, tabs.leader = tabs.leader, follower
    gone.page.reload()
    *events, last = follower("return events").removeprefix("data: ").split("\n\ndata: ")
    chunks = [json.loads(event) for event in events]
    parts = [part for each in chunks for part in each["choices"][0]["delta"].get("tool_calls", ())]
    assert json.loads("".join(part["function"]["arguments"] for part in parts))["a"] in (1, 2)
    assert (sum("id" in part for part in parts), len({each["id"] for each in chunks})) == (1, 1)
    assert last == "[DONE]\n\n"
    gone.page.close()


@pytest.mark.full
def test_a_follower_converts_in_a_worker_of_its_own(tabs, follower, files):
    script = """
        const parts = [];
        const sink = new WritableStream({ write: (bytes) => void parts.push(bytes) });
        await engine.convert(model, sink);
        return (await engine.inspect(new File(parts, "out.st"))).layers"""
    assert follower(script, model=files["model"]) == 2
    assert pythons_in(follower.page) == 1


@pytest.mark.full
def test_a_model_that_has_changed_on_the_server_is_not_swapped_in_silently(cpu_browser, site):
    url = site.publish(MODEL, "model.safetensors")
    with cpu_browser.new_context() as context:
        tabs = Tabs(context, site, model=url, cache=False)
        leader, follower = tabs.open(), tabs.open()
        (site.files / url.removeprefix(site.files_url)).write_bytes(file_of(speller(seed=1)))
        follower(
            "const cut = cutOffAfter(2); globalThis.reply = stream().catch((e) => e); await cut"
        )
        leader.page.close()
        code, message, info = follower(
            "const e = await reply; return [e.code, e.message, engine.info]"
        )
        assert (code, info) == ("no-model", None) and "files have changed" in message


LOSE_DEVICE = """() => {
  const { createCommandEncoder } = GPUDevice.prototype;
  GPUDevice.prototype.createCommandEncoder = function (descriptor) {
    this.destroy();
    return createCommandEncoder.call(this, descriptor);
  };
}"""


@pytest.mark.full
def test_the_gpu_passes_to_another_tab_and_a_follower_can_replace_a_lost_one(context, site, files):
    tabs = Tabs(context, site, model=files["model"], backend="webgpu")
    first = tabs.open()
    by_role = check_failover([tabs.open(), tabs.open()], files, first.page.close)
    leader, follower = by_role["leader"], by_role["follower"]

    leader.page.workers[0].evaluate(LOSE_DEVICE)
    assert follower("return say().catch((error) => error.code)") == "device-lost"
    follower("await engine.load(options)", options=tabs.options)
    for tab in (follower, leader):
        assert tab("return [await say(), engine.info.backend]") == [native_reply(MODEL), "webgpu"]


@pytest.mark.parametrize("backend", by_default(["cpu"], among=["cpu", "webgpu"]))
def test_tabs_that_open_at_once_end_with_one_engine_on_the_gpu_or_threads(browser, site, backend):
    model = site.publish(file_of(speller(width=512, head_size=64)), "wide.safetensors")
    with serving(site.find, isolated=True) as origin, browser.new_context() as context:
        tabs = Tabs(context, replace(site, origin=origin))
        opened = [tabs.blank() for _ in range(3)]
        options = {"model": model.replace(site.origin, origin), "backend": backend, "shared": True}
        for tab in opened:
            tab("globalThis.creating = createEngine(options)", options=options)
        script = """globalThis.engine = await creating;
            const { shared, threads } = await engine.diagnostics();
            return [shared, engine.info.backend, threads > 1, await say()]"""
        found = sorted(tab(script) for tab in opened)
        rest = [backend, backend == "cpu", found[0][-1]]
        assert found == [["follower", *rest], ["follower", *rest], ["leader", *rest]]
        assert sum(pythons_in(tab.page) for tab in opened) == 1
