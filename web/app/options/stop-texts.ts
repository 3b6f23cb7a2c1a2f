// Stop texts as the user types them: one to a line, with `\n` for a line break and `\\` for `\`.

/** The stop texts in what was typed. Empty lines are skipped. */
export function parseStopLines(lines: string): string[] {
  const unescape = (escape: string) => (escape === "\\n" ? "\n" : "\\");
  return lines
    .split("\n")
    .filter((line) => line !== "")
    .map((line) => line.replace(/\\[n\\]/g, unescape));
}

/** The reverse, for a request's `stop` from a file: one text or a list. Anything else is left out. */
export function formatStopLines(stop: unknown): string {
  return [stop]
    .flat()
    .filter((text) => typeof text === "string")
    .map((text) => text.replaceAll("\\", "\\\\").replaceAll("\n", "\\n"))
    .join("\n");
}
