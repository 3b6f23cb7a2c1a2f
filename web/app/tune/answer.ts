import { useEffect, useState } from "preact/hooks";
import type { Engine } from "rwkv-web";
import { handleFailure } from "../session/generation.js";
import { engine } from "../session/index.js";
import { controls } from "./strings.js";

/** Neither, while the answer is awaited. */
export interface Answer<Value> {
  value?: Value;
  error?: string;
}

/** Asks the engine, if there is a question, and again whenever the model or `inputs` change. */
export function useAnswer<Value>(
  ask: ((client: Engine, signal: AbortSignal) => Promise<Value>) | undefined,
  inputs: unknown[],
): Answer<Value> {
  const [answer, setAnswer] = useState<Answer<Value>>({});
  const client = engine.value;
  useEffect(() => {
    setAnswer({});
    if (!client || !ask) return;
    const asking = new AbortController();
    const { signal } = asking;
    ask(client, signal).then(
      (value) => signal.aborted || setAnswer({ value }),
      (error) => signal.aborted || setAnswer({ error: handleFailure(error, controls()) }),
    );
    return () => asking.abort();
  }, [client, !ask, ...inputs]);
  return answer;
}
