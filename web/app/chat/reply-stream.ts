// One request to the engine, for one reply or for several from the same start.
import type { ChatCompletionChunk, Progress } from "rwkv-web";
import { inUse } from "../options/in-use.js";
import {
  comparisonSampling,
  effectiveMaxTokens,
  effectiveSampling,
  effectiveStops,
  seed,
} from "../options/reply-options.js";
import { assistantName } from "../session/assistant-name.js";
import { readyEngine, Speedometer } from "../session/generation.js";
import { existingAssistantId } from "../storage/assistant-settings.js";
import { type CacheContext, restoreState, storeStates } from "./prompt-cache.js";
import { promptFor } from "./prompt.js";
import { chats } from "./store/chats.js";
import { t } from "./strings.js";
import type { Message } from "./tree.js";

/** While a long prompt is read, the state so far is stored this often, in case the tab closes. */
const CHECKPOINT_MILLISECONDS = 10_000;

interface StreamOptions {
  signal: AbortSignal;
  onProgress: (progress: Progress) => void;
}

/**
 * Makes the request, and yields all the replies so far after each chunk.
 * @param replies versions with the same text, which is continued. Usually they have none.
 */
export async function* streamReplies(
  chatId: string,
  replies: readonly Message[],
  { signal, onProgress }: StreamOptions,
): AsyncGenerator<readonly Message[]> {
  const engine = await readyEngine(signal);
  const chat = chats.value.get(chatId)!;
  const used = inUse.value!;
  const assistantId = existingAssistantId(chat.assistant);
  if (assistantId !== used.assistantId) {
    throw new Error(t.assistantNotLoaded(assistantName(assistantId)));
  }

  // All settings are read before the next `await`, after which another assistant may be active.
  const context: CacheContext = {
    engine,
    model: engine.info!,
    setupKey: used.key,
    chatId,
    prompt: promptFor(chat, replies[0]!),
    options: { ...used.format, ...used.start },
  };
  const sampling = replies[0]!.group === undefined ? effectiveSampling : comparisonSampling;
  const request = {
    ...sampling.value,
    ...context.options,
    messages: context.prompt.messages,
    n: replies.length,
    max_tokens: effectiveMaxTokens.value,
    seed: seed.value,
    stop: effectiveStops.value,
    stream: true,
    stream_options: { include_usage: true },
  } as const;
  const origin = { model: used.title, system: chat.system };

  let statesStored = Promise.resolve();
  let storedAt = performance.now();
  let hasUnstoredReading = false;
  function store() {
    statesStored = statesStored.then(() => storeStates(context));
    storedAt = performance.now();
    hasUnstoredReading = false;
  }
  function onReading(progress: Progress) {
    onProgress(progress);
    hasUnstoredReading = true;
    if (performance.now() - storedAt > CHECKPOINT_MILLISECONDS) store();
  }

  await restoreState(context);
  const speedometer = new Speedometer();
  let isFirstChunk = true;
  try {
    const chunks = await engine.chat.completions.create(request, { signal, onProgress: onReading });
    for await (const chunk of chunks) {
      if (isFirstChunk) store(); // Now, since the tab may close before the reply ends.
      isFirstChunk = false;
      const details = { ...origin, tokensPerSecond: speedometer.count(chunk.usage) };
      replies = appendChunk(replies, chunk, details);
      yield replies;
    }
  } finally {
    if (hasUnstoredReading) store();
    await statesStored;
  }
}

/** The replies after a chunk. Those that it adds to get `details`, and the rest are unchanged. */
function appendChunk(
  replies: readonly Message[],
  { choices, usage }: ChatCompletionChunk,
  details: Partial<Message>,
): Message[] {
  return replies.map((reply, index) => {
    const choice = choices.find((each) => each.index === index);
    if (!choice && !usage) return reply;
    const longer = { ...reply, ...details };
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
        replies: replies.length,
      };
    }
    return longer;
  });
}
