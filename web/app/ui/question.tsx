// A question in a dialog, for code that must wait for the answer.
import { signal } from "@preact/signals";
import { Dialog } from "./dialog.js";
import { t } from "./strings.js";

export interface Question<Answer extends string> {
  title: string;
  text: string;
  /** The label of each answer's button. The last is the primary one. Cancel comes before them. */
  answers: Record<Answer, string>;
  /** Withdraws the question, as if the user had cancelled. */
  signal?: AbortSignal;
}

interface OpenQuestion extends Question<string> {
  close: (answer?: string) => void;
}

const open = signal<OpenQuestion>();

/** Shows a question. Gives undefined if the user cancels, or if another question takes its place. */
export function ask<Answer extends string>(
  question: Question<Answer>,
): Promise<Answer | undefined> {
  open.peek()?.close();
  return new Promise((resolve) => {
    const withdraw = () => close();
    function close(answer?: string) {
      question.signal?.removeEventListener("abort", withdraw);
      open.value = undefined;
      resolve(answer as Answer | undefined);
    }
    open.value = { ...question, close };
    question.signal?.addEventListener("abort", withdraw);
  });
}

/** The dialog of the question that is open, if there is one. */
export function QuestionDialog() {
  if (!open.value) return null;
  const { title, text, answers, close } = open.value;
  const buttons = Object.entries(answers);
  return (
    <Dialog title={title} onClose={() => close()}>
      <p>{text}</p>
      <div class="row end">
        <button type="button" autofocus onClick={() => close()}>
          {t.cancel}
        </button>
        {buttons.map(([answer, label], index) => (
          <button
            type="button"
            class={index === buttons.length - 1 ? "primary" : ""}
            onClick={() => close(answer)}
          >
            {label}
          </button>
        ))}
      </div>
    </Dialog>
  );
}
