// Writing a reply: it is drawn once a frame, and saved a few times a second as it grows.
import { type Signal, signal } from "@preact/signals";
import type { Progress } from "rwkv-web";
import { assistantName } from "../session/assistant-name.js";
import { joinDetails } from "../i18n/format.js";
import {
  effectiveSampling,
  maxTokens,
  modelDefaults,
  seed,
  stop,
} from "../options/reply-options.js";
import { activeAssistantId, existingAssistantId } from "../storage/assistant-settings.js";
import { modelTitle } from "../session/model-title.js";
import { handleFailure, oncePerFrame, readyEngine, Speedometer } from "../session/generation.js";
import { Prompt } from "./prompt.js";
import { holdingReply } from "./store/locks.js";
import { chats, updateChat } from "./store/chats.js";
import { t } from "./strings.js";
import type { Message } from "./tree.js";

export interface LiveReply {
  id: string;
  message: Signal<Message>;
  /** In tokens, of a long prompt. */
  reading: Signal<Progress | undefined>;
  stop: () => void;
}

const SAVE_MILLISECONDS = 300;

/** By chat. A reply goes on while another chat or view is on show. */
export const liveReplies = signal<ReadonlyMap<string, LiveReply>>(new Map());
/** The last reply to end, for a screen reader to say whole. */
export const finishedReply = signal<Message>();

/** Writes a reply that is already in the chat, from wherever it has got to. */
export async function writeReply(chatId: string, start: Message): Promise<void> {
  const stopper = new AbortController();
  let reply: Message = { ...start, ending: undefined, error: undefined, usage: undefined };
  const reading = signal<Progress>();
  const onProgress = (progress: Progress) => (reading.value = progress);
  const live = { id: reply.id, message: signal(reply), reading, stop: () => stopper.abort() };
  liveReplies.value = new Map(liveReplies.value).set(chatId, live);

  const draw = oncePerFrame(() => (live.message.value = reply));
  let saved = start;
  async function save() {
    if (saved !== reply) await updateChat(chatId, {}, [(saved = reply)]);
  }

  await holdingReply(reply.id, async () => {
    const saver = setInterval(save, SAVE_MILLISECONDS);
    const stopWatching = chats.subscribe((all) => all.has(chatId) || live.stop());
    addEventListener("pagehide", save);
    try {
      for await (reply of growing(chatId, reply, stopper.signal, onProgress)) draw();
    } catch (error) {
      reply = stopper.signal.aborted
        ? { ...reply, ending: "abort" }
        : { ...reply, ending: "error", error: handleFailure(error) };
    }
    clearInterval(saver);
    stopWatching();
    removeEventListener("pagehide", save);
    await save();
    finishedReply.value = reply;
  });

  const remaining = new Map(liveReplies.value);
  remaining.delete(chatId);
  liveReplies.value = remaining;
}

async function* growing(
  chatId: string,
  reply: Message,
  signal: AbortSignal,
  onProgress: (progress: Progress) => void,
) {
  const engine = await readyEngine(signal);
  const [model, chat] = [engine.info!, chats.value.get(chatId)!];
  const assistant = existingAssistantId(chat.assistant);
  if (assistant !== activeAssistantId.value)
    throw new Error(t.assistantNotLoaded(assistantName(assistant)));
  const prompt = new Prompt(engine, model, chat, reply);
  // Taken now, before another assistant can come into use.
  const request = {
    ...effectiveSampling.value,
    ...prompt.options,
    messages: prompt.messages,
    max_tokens: maxTokens.value ?? modelDefaults.value.max_tokens,
    seed: seed.value,
    stop: stop.value,
    stream: true,
    stream_options: { include_usage: true },
  } as const;
  await prompt.restoreState();
  const chunks = await engine.chat.completions.create(request, { signal, onProgress });

  const speedometer = new Speedometer();
  let storing: Promise<void> | undefined;
  try {
    for await (const { choices, usage } of chunks) {
      storing ??= prompt.storeState(); // Now, in case the tab closes before the reply ends.
      const [choice] = choices;
      yield (reply = {
        ...reply,
        model: joinDetails(!!assistant && assistantName(assistant), modelTitle(model)),
        content: reply.content + (choice?.delta.content ?? ""),
        thought: (reply.thought ?? "") + (choice?.delta.reasoning_content ?? "") || undefined,
        ending: choice?.finish_reason ?? reply.ending,
        tokensPerSecond: speedometer.count(usage),
        usage: usage
          ? {
              prompt: usage.prompt_tokens,
              cached: usage.prompt_tokens_details.cached_tokens,
              written: usage.completion_tokens,
            }
          : undefined,
      });
    }
  } finally {
    await storing;
  }
}
