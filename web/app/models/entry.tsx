import type { ComponentChildren } from "preact";

interface Props {
  name: string;
  detail: string;
  badge?: ComponentChildren;
  children: ComponentChildren;
}

/** One line of a list of models, with its buttons at the end. */
export function Entry({ name, detail, badge, children }: Props) {
  return (
    <li class="entry">
      <div class="grow">
        <p class="entry-name">
          <span>{name}</span> {badge}
        </p>
        <p class="small muted">{detail}</p>
      </div>
      <div class="entry-actions">{children}</div>
    </li>
  );
}
