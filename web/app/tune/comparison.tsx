// One prompt, put to the model as it is and as it was tuned.
import { useEffect, useState } from "preact/hooks";
import type { Engine, Preview, StateOptions } from "rwkv-web";
import { defaultSystem } from "../options/reply-options.js";
import { handleFailure } from "../session/generation.js";
import { optionalDraft } from "../storage/drafts.js";
import { engine } from "../session/index.js";
import { loraOptions } from "../session/setup.js";
import { loaded, requestState } from "../session/state.js";
import { ignoreDoubleClick, TextBox } from "../ui/index.js";
import { data } from "./state.js";
import type { Run } from "./store.js";
import { controls, t } from "./strings.js";

const SIDES = ["base", "tuned"] as const;
type Side = (typeof SIDES)[number];
type Ask = (side: Side, options?: StateOptions) => Promise<void>;

/** With no sampling, whatever differs comes from the tuning. */
const GREEDY = { temperature: 0, max_tokens: 200, stream: true } as const;

const typed = optionalDraft("tune.prompt");

export function Comparison({ run, file, preview }: { run: Run; file: File; preview?: Preview }) {
  const [replies, setReplies] = useState<Record<Side, string>>();
  const [error, setError] = useState<string>();
  const [asking, setAsking] = useState<AbortController>();
  useEffect(() => () => asking?.abort(), [asking]);

  const chosen = data.value!;
  const first = chosen.kind === "file" ? undefined : chosen.rows[0];
  const prompt = typed.value ?? first?.messages.find(({ role }) => role === "user")?.content ?? "";
  // Of a plain text all but the first token is scored. A chat's question is not.
  const isChat = !preview || preview.tokens - preview.scored > preview.examples;

  async function compare() {
    const client = engine.value;
    if (!client || asking || !prompt.trim()) return;
    const stop = new AbortController();
    setAsking(stop);
    setError(undefined);
    setReplies({ base: "", tuned: "" });
    const ask: Ask = async (side, options) => {
      const request = { ...GREEDY, state: requestState.value, ...options };
      const call = { signal: stop.signal };
      const chunks = await (isChat
        ? client.chat.completions.create({ ...request, ...chatOf(prompt, run) }, call)
        : client.completions.create({ ...request, prompt }, call));
      for await (const {
        choices: [choice],
      } of chunks) {
        const text = (choice && ("delta" in choice ? choice.delta.content : choice.text)) ?? "";
        setReplies((before) => ({ ...before!, [side]: before![side] + text }));
      }
    };
    try {
      await (run.settings.method === "lora" ? withLora : withState)(client, file, ask);
    } catch (failure) {
      if (!stop.signal.aborted) setError(handleFailure(failure, controls()));
    }
    setAsking(undefined);
  }

  return (
    <>
      <div class="row prompt">
        <TextBox
          aria-label={t.prompt}
          placeholder={isChat ? t.askBoth : t.beginBoth}
          value={prompt}
          onChange={(text) => (typed.value = text)}
          onEnter={compare}
        />
        <button
          type="button"
          disabled={!prompt.trim()}
          onClick={ignoreDoubleClick(asking ? () => asking.abort() : compare)}
        >
          {asking ? t.stop : t.compare}
        </button>
      </div>
      {error && (
        <p class="notice error" role="alert">
          {error}
        </p>
      )}
      {replies && (
        <div class="sides">
          {SIDES.map((side) => (
            <div>
              <h3>{t.sides[side]}</h3>
              <p role="group" aria-label={t.sides[side]} aria-busy={!!asking} dir="auto">
                {replies[side]}
              </p>
            </div>
          ))}
        </div>
      )}
    </>
  );
}

function chatOf(content: string, { settings: { template, thinking } }: Run) {
  const system = defaultSystem.value.trim();
  const opening = system ? [{ role: "system", content: system } as const] : [];
  return { messages: [...opening, { role: "user", content } as const], template, thinking };
}

async function withState(client: Engine, file: File, ask: Ask): Promise<unknown> {
  const state = await client.loadState(file);
  return Promise.all([ask("base"), ask("tuned", { state })]);
}

/** The engine keeps the order of calls, so none from elsewhere meets the adapter. */
async function withLora(client: Engine, source: File, ask: Ask): Promise<unknown> {
  const inUse = await loraOptions(loaded.value?.setup.lora);
  return Promise.all([
    ask("base"),
    client.setLora([...inUse, { source }]),
    ask("tuned"),
    client.setLora(inUse),
  ]);
}
