import type { LucideIcon } from "lucide-preact";
import type { ComponentProps } from "preact";

type Props = ComponentProps<"button"> & { icon: LucideIcon; label: string; class?: string };

/** A button that shows only an icon. Its label is for screen readers and the tooltip. */
export function IconButton({ icon: Icon, label, class: look = "quiet", ...rest }: Props) {
  return (
    <button type="button" class={`icon ${look}`} aria-label={label} title={label} {...rest}>
      <Icon />
    </button>
  );
}
