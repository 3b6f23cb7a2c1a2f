import { common, createLowlight } from "lowlight";
import type { ComponentChildren } from "preact";

const lowlight = createLowlight(common);
/** A growing block is highlighted afresh each frame, which past this size would stutter. */
const MAX_CHARACTERS = 20_000;

type Node = ReturnType<typeof lowlight.highlight>["children"][number];

export function highlight(code: string, language: string): ComponentChildren {
  if (code.length > MAX_CHARACTERS || !lowlight.registered(language)) return code;
  return lowlight.highlight(language, code).children.map(draw);
}

function draw(node: Node): ComponentChildren {
  if (node.type !== "element") return node.type === "text" ? node.value : null;
  const classes = node.properties.className as string[];
  return <span class={classes.join(" ")}>{node.children.map(draw)}</span>;
}
