import type { ComponentProps, RefObject } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { hasKeyboard, isComposing } from "./keyboard.js";

interface Props extends Pick<ComponentProps<"textarea">, "placeholder" | "aria-label"> {
  value: string;
  onChange: (value: string) => void;
  onEnter: () => void;
  onEscape?: () => void;
  /** Receives the element, for a caller that moves the focus. */
  field?: RefObject<HTMLTextAreaElement | null>;
}

/** A text area that grows with its text. Enter submits, and Shift+Enter makes a new line. */
export function TextBox({ value, onChange, onEnter, onEscape, field: callersRef, ...rest }: Props) {
  const ownRef = useRef<HTMLTextAreaElement>(null);
  const field = callersRef ?? ownRef;
  useLayoutEffect(() => {
    const textarea = field.current!;
    textarea.style.height = "auto"; // Otherwise it could grow but never shrink.
    textarea.style.height = `${textarea.scrollHeight}px`;
  }, [value]);

  function onKeyDown(event: KeyboardEvent) {
    if (isComposing(event)) return;
    if (event.key === "Escape" && onEscape) {
      event.preventDefault();
      onEscape();
    }
    if (event.key !== "Enter" || event.shiftKey) return;
    const submits = hasKeyboard() || event.ctrlKey || event.metaKey;
    if (!submits) return;
    event.preventDefault();
    onEnter();
  }

  return (
    <textarea
      ref={field}
      class="text-box"
      rows={1}
      dir="auto"
      value={value}
      onInput={(event) => onChange(event.currentTarget.value)}
      onKeyDown={onKeyDown}
      {...rest}
    />
  );
}
