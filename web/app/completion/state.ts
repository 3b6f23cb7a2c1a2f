// The completion on show. It goes on, and is kept, while another view is open.
import { signal } from "@preact/signals";
import type { CompletionLogprobs } from "rwkv-web";
import { handleFailure, oncePerFrame, readyEngine, Speedometer } from "../session/generation.js";
import { requestState } from "../session/state.js";
import { effectiveSampling, MAX_TOKENS, seed, stop } from "../options/reply-options.js";
import { numberIn, oneOf, preference } from "../storage/preference.js";

export interface Alternative {
  token: string;
  probability: number;
}

/** A token, or the several that spell one character. The alternatives are then the first one's. */
export interface Piece {
  text: string;
  probability?: number;
  alternatives?: Alternative[];
}

export interface Completion {
  prompt: string;
  pieces: readonly Piece[];
  tokensPerSecond?: number;
  ended?: boolean;
  error?: string;
}

const ALTERNATIVES = 5;

export const length = preference("completion-length", 128, numberIn(MAX_TOKENS));
export const showProbabilities = preference("probabilities", false, oneOf([true, false]));
export const completion = signal<Completion>();
export const running = signal<AbortController>();

/** What picking other tokens has replaced, latest last. */
export const replaced = signal<readonly Completion[]>([]);

export function branchOff(from: Completion, pieces: readonly Piece[]): void {
  replaced.value = [...replaced.value, from];
  void complete(from.prompt, pieces);
}

export function undoBranch(): void {
  completion.value = replaced.value.at(-1);
  replaced.value = replaced.value.slice(0, -1);
}

export function wholeText({ prompt, pieces }: Completion): string {
  return prompt + pieces.map((piece) => piece.text).join("");
}

/** Writes on from the prompt and the pieces that are kept. */
export async function complete(prompt: string, pieces: readonly Piece[] = []): Promise<void> {
  if (running.value) return;
  if (!pieces.length) replaced.value = [];
  const { signal } = (running.value = new AbortController());
  let result: Completion = (completion.value = { prompt, pieces });
  const draw = oncePerFrame(() => running.value?.signal === signal && (completion.value = result));
  try {
    for await (result of growing(result, signal)) draw();
  } catch (error) {
    if (!signal.aborted) result = { ...result, error: handleFailure(error) };
  }
  completion.value = result;
  running.value = undefined;
}

async function* growing(result: Completion, signal: AbortSignal) {
  const engine = await readyEngine(signal);
  const chunks = await engine.completions.create(
    {
      ...effectiveSampling.value,
      prompt: wholeText(result),
      max_tokens: length.value,
      seed: seed.value,
      stop: stop.value,
      state: requestState.value,
      logprobs: showProbabilities.value ? ALTERNATIVES : undefined,
      stream: true,
      stream_options: { include_usage: true },
    },
    { signal },
  );
  const speedometer = new Speedometer();
  let odds: Omit<Piece, "text"> = {};
  for await (const { choices, usage } of chunks) {
    const [choice] = choices;
    if (choice?.logprobs) odds = withTokens(odds, choice.logprobs);
    result = { ...result, tokensPerSecond: speedometer.count(usage) };
    if (choice?.finish_reason === "stop") result.ended = true;
    if (choice?.text) {
      result.pieces = [...result.pieces, { text: choice.text, ...odds }];
      odds = {};
    }
    yield result;
  }
}

function withTokens(odds: Omit<Piece, "text">, logprobs: CompletionLogprobs) {
  const [first] = logprobs.top_logprobs;
  if (!first) return odds;
  const sum = logprobs.token_logprobs.reduce((total, logprob) => total + logprob, 0);
  const alternatives = Object.entries(first)
    .map(([token, logprob]) => ({ token, probability: Math.exp(logprob) }))
    .sort((a, b) => b.probability - a.probability);
  return {
    probability: (odds.probability ?? 1) * Math.exp(sum),
    alternatives: odds.alternatives ?? alternatives,
  };
}
