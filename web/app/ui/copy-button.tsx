import { Check, Copy } from "lucide-preact";
import { useEffect, useState } from "preact/hooks";
import { IconButton } from "./icon-button.js";
import { t } from "./strings.js";
import { notify } from "./toasts.js";

const CONFIRMATION_MILLISECONDS = 2000;

interface Props {
  text: string;
  label?: string;
  /** Shows the label beside the icon. */
  wide?: boolean;
}

/** A button that copies a text to the clipboard, and shows a tick for a moment. */
export function CopyButton({ text, label = t.copy, wide }: Props) {
  const [copied, setCopied] = useState(false);
  useEffect(() => {
    if (!copied) return;
    const timer = setTimeout(() => setCopied(false), CONFIRMATION_MILLISECONDS);
    return () => clearTimeout(timer);
  }, [copied]);

  async function copy() {
    try {
      await navigator.clipboard.writeText(text);
      setCopied(true);
    } catch {
      notify(t.copyRefused, { kind: "error" });
    }
  }

  const Icon = copied ? Check : Copy;
  const name = copied ? t.copied : label;
  if (!wide) return <IconButton icon={Icon} label={name} class="quiet small" onClick={copy} />;
  return (
    <button type="button" onClick={copy}>
      <Icon />
      {name}
    </button>
  );
}
