// Writing a reply. While it grows, it is rendered once a frame and saved a few times a second.
import { type Signal, signal } from "@preact/signals";
import type { ChatCompletionChunk, Progress } from "rwkv-web";
import {
  chatFormat,
  effectiveMaxTokens,
  effectiveSampling,
  effectiveStops,
  seed,
} from "../options/reply-options.js";
import { assistantName, authorName } from "../session/assistant-name.js";
import { handleFailure, oncePerFrame, readyEngine, Speedometer } from "../session/generation.js";
import { setupKey } from "../session/setup.js";
import { loaded, requestLora, requestState } from "../session/state.js";
import { activeAssistantId, existingAssistantId } from "../storage/assistant-settings.js";
import { type CacheContext, restoreState, storeStates } from "./prompt-cache.js";
import { promptFor } from "./prompt.js";
import { chats, updateChat } from "./store/chats.js";
import { withReplyLock } from "./store/locks.js";
import { t } from "./strings.js";
import type { Message } from "./tree.js";

/** A reply that this tab is writing. */
export interface LiveReply {
  id: string;
  /** The reply so far. It is ahead of the copy in the chat. */
  message: Signal<Message>;
  /** How many tokens of a long prompt have been read. */
  promptProgress: Signal<Progress | undefined>;
  stop: () => void;
}

const SAVE_INTERVAL_MILLISECONDS = 300;

/** By chat id. A reply goes on while another chat or view is shown. */
export const liveReplies = signal<ReadonlyMap<string, LiveReply>>(new Map());
/** The reply that ended last, for a screen reader to announce. */
export const finishedReply = signal<Message>();

/** Writes a reply that has been added to its chat, continuing whatever text it has. */
export async function writeReply(chatId: string, reply: Message): Promise<void> {
  const controller = new AbortController();
  const unfinished = { ...reply, ending: undefined, error: undefined, usage: undefined };
  const live: LiveReply = {
    id: reply.id,
    message: signal(unfinished),
    promptProgress: signal(),
    stop: () => controller.abort(),
  };
  liveReplies.value = new Map(liveReplies.value).set(chatId, live);

  await withReplyLock(chatId, reply.id, async () => {
    finishedReply.value = await streamAndSave(chatId, live, controller.signal);
  });

  const remaining = new Map(liveReplies.value);
  remaining.delete(chatId);
  liveReplies.value = remaining;
}

/** Shows and saves the reply as it grows, and returns it with its ending. It never rejects. */
async function streamAndSave(chatId: string, live: LiveReply, signal: AbortSignal) {
  let reply = live.message.value;
  let savedReply: Message | undefined;

  async function save() {
    if (savedReply === reply) return;
    savedReply = reply;
    await updateChat(chatId, {}, [reply]);
  }
  const render = oncePerFrame(() => {
    live.message.value = reply;
  });

  const saveTimer = setInterval(save, SAVE_INTERVAL_MILLISECONDS);
  addEventListener("pagehide", save);
  const stopWatchingForDeletion = chats.subscribe((all) => {
    if (!all.has(chatId)) live.stop();
  });
  try {
    for await (const longer of streamReply(chatId, live, signal)) {
      reply = longer;
      render();
    }
  } catch (error) {
    if (signal.aborted) reply = { ...reply, ending: "abort" };
    else reply = { ...reply, ending: "error", error: handleFailure(error) };
  }
  clearInterval(saveTimer);
  removeEventListener("pagehide", save);
  stopWatchingForDeletion();
  await save();
  return reply;
}

/** Makes the request, and yields the whole reply so far after each chunk. */
async function* streamReply(chatId: string, live: LiveReply, signal: AbortSignal) {
  let reply = live.message.value;
  const engine = await readyEngine(signal);
  const chat = chats.value.get(chatId)!;
  const assistantId = existingAssistantId(chat.assistant);
  if (assistantId !== activeAssistantId.value) {
    throw new Error(t.assistantNotLoaded(assistantName(assistantId)));
  }

  // All settings are read before the next `await`, after which another assistant may be active.
  const context: CacheContext = {
    engine,
    model: engine.info!,
    setupKey: setupKey(loaded.value!.setup),
    chatId,
    prompt: promptFor(chat, reply),
    options: { ...chatFormat.value, state: requestState.value, lora: requestLora.value },
  };
  const request = {
    ...effectiveSampling.value,
    ...context.options,
    messages: context.prompt.messages,
    max_tokens: effectiveMaxTokens.value,
    seed: seed.value,
    stop: effectiveStops.value,
    stream: true,
    stream_options: { include_usage: true },
  } as const;
  const author = authorName(assistantId, context.model);

  await restoreState(context);
  function onProgress(progress: Progress) {
    live.promptProgress.value = progress;
  }
  const chunks = await engine.chat.completions.create(request, { signal, onProgress });

  const speedometer = new Speedometer();
  let statesStored: Promise<void> | undefined;
  try {
    for await (const chunk of chunks) {
      statesStored ??= storeStates(context); // At the first chunk, since the tab may close early.
      const tokensPerSecond = speedometer.count(chunk.usage);
      reply = { ...appendChunk(reply, chunk), model: author, tokensPerSecond };
      yield reply;
    }
  } finally {
    await statesStored;
  }
}

function appendChunk(reply: Message, { choices, usage }: ChatCompletionChunk): Message {
  const longer = { ...reply };
  const [choice] = choices;
  if (choice) {
    const { content, reasoning_content: thought } = choice.delta;
    if (content) longer.content += content;
    if (thought) longer.thought = (reply.thought ?? "") + thought;
    if (choice.finish_reason) longer.ending = choice.finish_reason;
  }
  if (usage) {
    longer.usage = {
      prompt: usage.prompt_tokens,
      cached: usage.prompt_tokens_details.cached_tokens,
      written: usage.completion_tokens,
    };
  }
  return longer;
}
