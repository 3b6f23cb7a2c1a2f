import type { ComponentProps, RefObject } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";

interface Props extends Pick<ComponentProps<"textarea">, "placeholder" | "aria-label"> {
  value: string;
  onChange: (value: string) => void;
  onEnter: () => void;
  onEscape?: () => void;
  field?: RefObject<HTMLTextAreaElement | null>;
}

/** On a touch screen Enter makes a new line, and focus would raise the keyboard. */
export const hasKeyboard = () => !matchMedia("(pointer: coarse)").matches;

/** Safari ends the composition before the Enter that confirms it, which then has the code 229. */
export const isComposing = (event: KeyboardEvent) => event.isComposing || event.keyCode === 229;

/** A text area that grows with its text. Enter submits, and Shift+Enter makes a new line. */
export function TextBox({ value, onChange, onEnter, onEscape, field: given, ...rest }: Props) {
  const own = useRef<HTMLTextAreaElement>(null);
  const field = given ?? own;
  useLayoutEffect(() => {
    const { style } = field.current!;
    style.height = "auto";
    style.height = `${field.current!.scrollHeight}px`;
  }, [value]);

  function onKeyDown(event: KeyboardEvent) {
    if (isComposing(event)) return;
    if (event.key === "Escape" && onEscape) {
      event.preventDefault();
      onEscape();
    }
    if (event.key !== "Enter" || event.shiftKey) return;
    if (!hasKeyboard() && !event.ctrlKey && !event.metaKey) return;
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
