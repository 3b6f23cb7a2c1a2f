"""The first token of a reopened 20,000-token chat, beside that of a short one."""

from bench.support.chromium import LONG, chromium, served_site
from bench.support.figures import beside
from tests.support.browser import Script

SAMPLES_PER_ROUND = 4  # since one is short and noisy

# The starter model is the hard case: it is so quick that any cost of the history shows.
MEASURE = """
const engine = await createEngine({ backend: "cpu" });
const turn = (n) => [
  { role: "user", content: `Question ${n}: ${"what about this and that? ".repeat(4)}` },
  { role: "assistant", content: "A reply of a few sentences. ".repeat(10).trim() },
];
const chats = {};
for (const [name, turns] of [["long", 50], ["short", 2]]) {
  const messages = Array.from({ length: turns }, (_, n) => turn(n)).flat();
  await engine.chat.completions.create({ messages: messages.slice(0, -1), max_tokens: 1 });
  chats[name] = { messages, state: await engine.exportChatState(messages), times: [] };
}
for (let round = 0; round <= samples; round++) {
  for (const chat of Object.values(chats)) {
    await engine.load({ backend: "cpu" }); // forgets every state, as a reload does
    const messages = [...chat.messages, { role: "user", content: "And what is my name?" }];
    const started = performance.now();
    await engine.importChatState(chat.state);
    chat.usage = (await engine.chat.completions.create({ messages, max_tokens: 1 })).usage;
    if (round > 0) chat.times.push(performance.now() - started); // the first warms up
  }
}
return Object.values(chats).map(({ usage, times }) => [usage, times]);
"""


def run(rounds: int) -> None:
    with served_site() as site, chromium(webgpu=False) as browser:
        script = Script(browser.new_page(), site)
        chats = script(MEASURE, samples=SAMPLES_PER_ROUND * rounds, timeout=LONG)
    samples = {}
    for usage, times in chats:
        cached = usage["prompt_tokens_details"]["cached_tokens"]
        samples[f"{usage['prompt_tokens']:,} tokens ({cached:,} cached)"] = times
    print(beside("first token, ms", samples))
