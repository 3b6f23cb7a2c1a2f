// Syntax highlighting. This module is fetched when a reply first has a block of code.
import { common, createLowlight } from "lowlight";
import type { ComponentChildren } from "preact";

const lowlight = createLowlight(common);
/** A growing block is highlighted afresh each frame, which past this size would stutter. */
const MAX_CHARACTERS = 20_000;

type Node = ReturnType<typeof lowlight.highlight>["children"][number];

/** The code as elements with highlight.js's classes, or as it is if the language is unknown. */
export function highlight(code: string, language: string): ComponentChildren {
  if (code.length > MAX_CHARACTERS || !lowlight.registered(language)) return code;
  return lowlight.highlight(language, code).children.map(renderNode);
}

function renderNode(node: Node): ComponentChildren {
  if (node.type === "text") return node.value;
  if (node.type !== "element") return null;
  const classes = node.properties.className as string[];
  return <span class={classes.join(" ")}>{node.children.map(renderNode)}</span>;
}
