// The requests behind the comparison of a model before and after a run.
import type { Engine } from "rwkv-web";
import type { Start } from "../session/request-start.js";
import type { Run } from "./database.js";

/** With no sampling, whatever differs comes from the tuning. */
const GREEDY = { temperature: 0, max_tokens: 200, stream: true } as const;

/** A model that thinks may spend all of its tokens on the thought, so that is compared too. */
export interface ComparedReply {
  thought: string;
  content: string;
}

export const EMPTY_REPLY: ComparedReply = { thought: "", content: "" };

/** The growing reply in a new chat, with the system prompt and the format that the run was trained in. */
export async function* replyTo(
  client: Engine,
  question: string,
  run: Run,
  start: Start,
  signal: AbortSignal,
): AsyncGenerator<ComparedReply> {
  const { template, thinking } = run.settings;
  const system = run.system ?? run.settings.system;
  const opening = system ? [{ role: "system", content: system } as const] : [];
  const messages = [...opening, { role: "user", content: question } as const];
  const request = { ...GREEDY, ...start, messages, template, thinking };
  let { thought, content } = EMPTY_REPLY;
  for await (const chunk of await client.chat.completions.create(request, { signal })) {
    const delta = chunk.choices[0]?.delta;
    thought += delta?.reasoning_content ?? "";
    content += delta?.content ?? "";
    yield { thought, content };
  }
}

/** The growing continuation of a text. */
export async function* continuationOf(
  client: Engine,
  prompt: string,
  start: Start,
  signal: AbortSignal,
): AsyncGenerator<ComparedReply> {
  const request = { ...GREEDY, ...start, prompt };
  let content = "";
  for await (const chunk of await client.completions.create(request, { signal })) {
    content += chunk.choices[0]?.text ?? "";
    yield { ...EMPTY_REPLY, content };
  }
}
