// The Completion view's text. It goes on being written, and stays, while another view is open.
import { signal } from "@preact/signals";
import { inUse } from "../options/in-use.js";
import {
  effectiveSampling,
  effectiveStops,
  MAX_TOKENS_RANGE,
  seed,
} from "../options/reply-options.js";
import { handleFailure, oncePerFrame, readyEngine, Speedometer } from "../session/generation.js";
import { numberIn, oneOf, preference } from "../storage/preference.js";
import { type Alternative, type Piece, piecesOf, type Token, tokensOf } from "./pieces.js";

export interface Completion {
  prompt: string;
  /** What the model has written after the prompt. */
  pieces: readonly Piece[];
  tokensPerSecond?: number;
  /** Whether the model or a stop text ended it, rather than the length. */
  ended?: boolean;
  error?: string;
}

const ALTERNATIVE_COUNT = 5;

export const tokensToWrite = preference("completion-length", 128, numberIn(MAX_TOKENS_RANGE));
export const showProbabilities = preference("probabilities", false, oneOf([true, false]));
export const completion = signal<Completion>();
/** Set while the model writes. */
export const running = signal<AbortController>();
/** The completions that were replaced by picking an alternative, latest last. */
export const undoStack = signal<readonly Completion[]>([]);

export function wholeText({ prompt, pieces }: Completion): string {
  return prompt + pieces.map((piece) => piece.text).join("");
}

export function stopCompletion(): void {
  running.value?.abort();
}

/** Replaces the piece at `index` with one of its alternatives, and writes on from there. */
export function pickAlternative(from: Completion, index: number, picked: Alternative): void {
  const { alternatives } = from.pieces[index]!;
  const piece = { text: picked.token, probability: picked.probability, alternatives };
  undoStack.value = [...undoStack.value, from];
  void complete(from.prompt, [...from.pieces.slice(0, index), piece]);
}

export function undoPick(): void {
  completion.value = undoStack.value.at(-1);
  undoStack.value = undoStack.value.slice(0, -1);
}

/** Has the model continue a prompt, after any pieces that it has written already. */
export async function complete(prompt: string, pieces: readonly Piece[] = []): Promise<void> {
  if (running.value) return;
  if (pieces.length === 0) undoStack.value = [];
  const controller = new AbortController();
  let result: Completion = { prompt, pieces };
  running.value = controller;
  completion.value = result;

  const render = oncePerFrame(() => {
    if (running.value === controller) completion.value = result;
  });
  try {
    for await (const longer of streamCompletion(result, controller.signal)) {
      result = longer;
      render();
    }
  } catch (error) {
    if (!controller.signal.aborted) result = { ...result, error: handleFailure(error) };
  }
  completion.value = result;
  running.value = undefined;
}

/** Makes the request, and yields the whole completion so far after each chunk. */
async function* streamCompletion(start: Completion, signal: AbortSignal) {
  const engine = await readyEngine(signal);
  const request = {
    ...effectiveSampling.value,
    prompt: wholeText(start),
    max_tokens: tokensToWrite.value,
    seed: seed.value,
    stop: effectiveStops.value,
    ...inUse.value!.start,
    logprobs: showProbabilities.value ? ALTERNATIVE_COUNT : undefined,
    stream: true,
    stream_options: { include_usage: true },
  } as const;

  const speedometer = new Speedometer();
  let result = start;
  let text = "";
  const tokens: Token[] = [];
  for await (const { choices, usage } of await engine.completions.create(request, { signal })) {
    const [choice] = choices;
    text += choice?.text ?? "";
    if (choice?.logprobs) tokens.push(...tokensOf(choice.logprobs));
    const pieces = [...start.pieces, ...piecesOf(text, tokens)];
    result = { ...result, pieces, tokensPerSecond: speedometer.count(usage) };
    if (choice?.finish_reason === "stop") result.ended = true;
    yield result;
  }
}
