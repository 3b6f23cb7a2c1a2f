// One prompt, put to the model as it was before the run and as it is after.
import { useEffect, useRef, useState } from "preact/hooks";
import type { Preview } from "rwkv-web";
import { inUse } from "../options/in-use.js";
import { additionsOf, describeSetup } from "../session/description.js";
import { handleFailure } from "../session/generation.js";
import { engine } from "../session/index.js";
import { withStartOf } from "../session/request-start.js";
import type { Setup } from "../session/setup.js";
import { optionalDraft } from "../storage/drafts.js";
import { ignoreDoubleClick, TextBox } from "../ui/index.js";
import { type ComparedReply, continuationOf, EMPTY_REPLY, replyTo } from "./compared-replies.js";
import type { Run } from "./database.js";
import { firstQuestion } from "./dataset.js";
import { partOf } from "./result-actions.js";
import { isResultInUse, type Result, withResult } from "./result.js";
import { dataset } from "./stored-run.js";
import { t, tuningControls } from "./strings.js";

const SIDES = ["before", "after"] as const;
type Side = (typeof SIDES)[number];

const typedPrompt = optionalDraft("tune.prompt");

interface Props {
  run: Run;
  result: Result;
  /** The setup that the run began from. */
  start: Setup;
  preview?: Preview;
}

export function Comparison({ run, result, start, preview }: Props) {
  const [replies, setReplies] = useState<Record<Side, ComparedReply>>();
  const [error, setError] = useState<string>();
  const [pending, setPending] = useState<AbortController>();
  useEffect(() => () => pending?.abort(), [pending]);
  const sides = useRef<HTMLDivElement>(null);
  useEffect(() => {
    sides.current?.scrollIntoView({ block: "nearest" });
  }, [pending]);

  const prompt = typedPrompt.value ?? firstQuestion(dataset.value!) ?? "";
  const isChat = !preview || preview.chats > 0;
  const labels = {
    before: additionsOf(start).length > 0 ? t.beforeRun : t.baseModel,
    after: t.tunedModel,
  };

  async function compare() {
    const client = engine.value;
    if (!client || pending || !prompt.trim()) return;
    const controller = new AbortController();
    const { signal } = controller;
    setPending(controller);
    setError(undefined);
    setReplies({ before: EMPTY_REPLY, after: EMPTY_REPLY });

    const tuned = withResult(start, run, partOf(result, false));
    const setups = { before: start, after: isResultInUse.value ? inUse.value!.setup : tuned };
    const write = (side: Side) =>
      withStartOf(client, setups[side], async (options) => {
        const growing = isChat
          ? replyTo(client, prompt, run, options, signal)
          : continuationOf(client, prompt, options, signal);
        for await (const reply of growing) setReplies((both) => ({ ...both!, [side]: reply }));
      });
    try {
      await Promise.all(SIDES.map(write));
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
        <div class="sides" ref={sides}>
          {SIDES.map((side) => (
            <div class={side}>
              <h3>{labels[side]}</h3>
              <p role="group" aria-label={labels[side]} aria-busy={!!pending} dir="auto">
                {replies[side].thought && <i class="muted">{replies[side].thought}</i>}
                {replies[side].content}
              </p>
              {side === "before" && <small class="muted">{describeSetup(start)}</small>}
            </div>
          ))}
        </div>
      )}
    </>
  );
}
