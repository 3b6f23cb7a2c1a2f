// One prompt, put to the model as it is and as it was tuned.
import { useEffect, useState } from "preact/hooks";
import type { Engine, Preview, StateOptions } from "rwkv-web";
import { defaultSystem } from "../options/reply-options.js";
import { mergedAdapters } from "../session/adapters.js";
import { handleFailure } from "../session/generation.js";
import { engine } from "../session/index.js";
import { loraOptions } from "../session/setup.js";
import { requestLora, requestState } from "../session/state.js";
import { optionalDraft } from "../storage/drafts.js";
import { ignoreDoubleClick, TextBox } from "../ui/index.js";
import { dataset } from "./current-run.js";
import type { Run } from "./database.js";
import { firstQuestion } from "./dataset.js";
import { t, tuningControls } from "./strings.js";

const SIDES = ["base", "tuned"] as const;
type Side = (typeof SIDES)[number];

/** Asks the model as it is now, and shows the reply on one side. */
type Ask = (side: Side, options?: StateOptions) => Promise<void>;

/** With no sampling, whatever differs comes from the tuning. */
const GREEDY = { temperature: 0, max_tokens: 200, stream: true } as const;

const typedPrompt = optionalDraft("tune.prompt");

export function Comparison({ run, file, preview }: { run: Run; file: File; preview?: Preview }) {
  const [replies, setReplies] = useState<Record<Side, string>>();
  const [error, setError] = useState<string>();
  const [pending, setPending] = useState<AbortController>();
  useEffect(() => () => pending?.abort(), [pending]);

  const prompt = typedPrompt.value ?? firstQuestion(dataset.value!) ?? "";
  // Of a plain text all but the first token is scored. A chat's question is not.
  const isChat = !preview || preview.tokens - preview.scored > preview.examples;

  async function compare() {
    const client = engine.value;
    if (!client || pending || !prompt.trim()) return;
    const controller = new AbortController();
    const { signal } = controller;
    setPending(controller);
    setError(undefined);
    setReplies({ base: "", tuned: "" });

    const ask: Ask = async (side, options) => {
      const request = { ...GREEDY, state: requestState.value, lora: requestLora.value, ...options };
      const append = (text?: string | null) =>
        setReplies((before) => ({ ...before!, [side]: before![side] + (text ?? "") }));
      if (isChat) {
        const chat = { ...request, ...chatRequest(prompt, run) };
        const chunks = await client.chat.completions.create(chat, { signal });
        for await (const chunk of chunks) append(chunk.choices[0]?.delta.content);
      } else {
        const chunks = await client.completions.create({ ...request, prompt }, { signal });
        for await (const chunk of chunks) append(chunk.choices[0]?.text);
      }
    };
    try {
      if (run.settings.method === "lora") await compareLora(client, file, ask);
      else await compareState(client, file, ask);
    } catch (failure) {
      if (!signal.aborted) setError(handleFailure(failure, tuningControls()));
    }
    setPending(undefined);
  }

  return (
    <>
      <div class="row prompt">
        <TextBox
          aria-label={t.prompt}
          placeholder={isChat ? t.askBoth : t.beginBoth}
          value={prompt}
          onChange={(text) => (typedPrompt.value = text)}
          onEnter={compare}
        />
        <button
          type="button"
          disabled={!prompt.trim()}
          onClick={ignoreDoubleClick(pending ? () => pending.abort() : compare)}
        >
          {pending ? t.stop : t.compare}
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
              <p role="group" aria-label={t.sides[side]} aria-busy={!!pending} dir="auto">
                {replies[side]}
              </p>
            </div>
          ))}
        </div>
      )}
    </>
  );
}

/** A new chat with one question, in the format that the run was trained in. */
function chatRequest(question: string, run: Run) {
  const { template, thinking } = run.settings;
  const system = defaultSystem.value.trim();
  const opening = system ? [{ role: "system", content: system } as const] : [];
  const messages = [...opening, { role: "user", content: question } as const];
  return { messages, template, thinking };
}

async function compareState(client: Engine, file: File, ask: Ask): Promise<void> {
  const state = await client.loadState(file);
  await Promise.all([ask("base"), ask("tuned", { state })]);
}

async function compareLora(client: Engine, file: File, ask: Ask): Promise<void> {
  const inUse = await loraOptions(mergedAdapters());
  // The engine takes calls in order. Queued together, no other call can meet the new adapter.
  await Promise.all([
    ask("base"),
    client.setLora([...inUse, { source: file }]),
    ask("tuned"),
    client.setLora(inUse),
  ]);
}
