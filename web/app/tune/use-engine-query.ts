import { useEffect, useState } from "preact/hooks";
import type { Engine } from "rwkv-web";
import { handleFailure } from "../session/generation.js";
import { engine } from "../session/index.js";
import { tuningControls } from "./strings.js";

export type Query<Value> = (client: Engine, signal: AbortSignal) => Promise<Value>;

/** A query's value, or the text of its error. It has neither while the query runs. */
export interface QueryResult<Value> {
  value?: Value;
  error?: string;
}

/** Runs `query`, if there is one, and again whenever the model or any of `inputs` changes. */
export function useEngineQuery<Value>(
  query: Query<Value> | undefined,
  inputs: unknown[],
): QueryResult<Value> {
  const [result, setResult] = useState<QueryResult<Value>>({});
  const client = engine.value;
  const hasQuery = query !== undefined;
  useEffect(() => {
    setResult({});
    if (!client || !query) return;
    const controller = new AbortController();
    const { signal } = controller;
    query(client, signal).then(
      (value) => {
        if (!signal.aborted) setResult({ value });
      },
      (error: unknown) => {
        if (!signal.aborted) setResult({ error: handleFailure(error, tuningControls()) });
      },
    );
    return () => controller.abort();
  }, [client, hasQuery, ...inputs]);
  return result;
}
