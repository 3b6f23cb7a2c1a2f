// Short messages over the page.
import { signal } from "@preact/signals";
import { X } from "lucide-preact";
import { useEffect, useState } from "preact/hooks";
import { IconButton } from "./icon-button.js";
import { t } from "./strings.js";

export interface NotifyOptions {
  action?: { label: string; run: () => unknown };
  kind?: "info" | "error";
  /** Stays until it is dismissed, as an error always does. */
  sticky?: boolean;
}

interface Toast extends NotifyOptions {
  id: number;
  message: string;
}

const SHOWN_MILLISECONDS = 10_000;
const toasts = signal<readonly Toast[]>([]);
let lastId = 0;

/** Shows a short message over the page, and returns a function that takes it away. */
export function notify(message: string, options: NotifyOptions = {}): () => void {
  lastId++;
  const toast = { ...options, message, id: lastId };
  // A repeated message replaces the earlier one, unless that still offers an action such as Undo.
  const others = toasts.peek().filter((other) => other.message !== message || other.action);
  toasts.value = [...others, toast];
  return () => dismiss(toast);
}

function dismiss(toast: Toast) {
  toasts.value = toasts.peek().filter((other) => other !== toast);
}

/** The region that shows the messages. */
export function Toasts() {
  return (
    <div class="toasts" aria-live="polite">
      {toasts.value.map((toast) => (
        <ToastView key={toast.id} toast={toast} />
      ))}
    </div>
  );
}

/** One message. Its time does not run while the pointer or the focus is on it. */
function ToastView({ toast }: { toast: Toast }) {
  const { message, action, kind = "info", sticky } = toast;
  const [paused, setPaused] = useState(false);
  useEffect(() => {
    if (paused || sticky || kind === "error") return;
    const timer = setTimeout(() => dismiss(toast), SHOWN_MILLISECONDS);
    return () => clearTimeout(timer);
  }, [paused]);

  function runAction() {
    dismiss(toast);
    action?.run();
  }

  return (
    <div
      class={`toast ${kind}`}
      onPointerEnter={() => setPaused(true)}
      onPointerLeave={() => setPaused(false)}
      onFocusIn={() => setPaused(true)}
      onFocusOut={() => setPaused(false)}
    >
      <span class="grow">{message}</span>
      {action && (
        <button type="button" class="small" onClick={runAction}>
          {action.label}
        </button>
      )}
      <IconButton icon={X} label={t.dismiss} class="quiet small" onClick={() => dismiss(toast)} />
    </div>
  );
}
