import { Check, Copy } from "lucide-preact";
import { useEffect, useState } from "preact/hooks";
import { IconButton } from "./icon-button.js";
import { t } from "./strings.js";
import { notify } from "./toasts.js";

interface Props {
  text: string;
  label?: string;
  /** Shows the label beside the icon. */
  wide?: boolean;
}

export function CopyButton({ text, label = t.copy, wide }: Props) {
  const [copied, setCopied] = useState(false);
  useEffect(() => {
    if (!copied) return;
    const timer = setTimeout(() => setCopied(false), 2000);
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
