// Chats as files: JSON, which has every branch and can be imported, and Markdown for reading.
import { EXPORT_FORMATS } from "../../files/kinds.js";
import { t } from "../strings.js";
import { type Chat, pathTo } from "../tree.js";

export const FORMAT = EXPORT_FORMATS.chats;
/** Version 2 adds `choices`. A page that would drop them on import refuses it. */
export const VERSIONS = { plain: 1, withChoices: 2 };

export function toJson(chats: readonly Chat[]): string {
  const exported = chats.map((chat) => {
    const { id, title, system, assistant, updated, leaf, left, messages, choices } = chat;
    return { id, title, system, assistant, updated, leaf, left, messages, choices };
  });
  const hasChoices = chats.some(({ choices }) => choices?.length);
  const version = hasChoices ? VERSIONS.withChoices : VERSIONS.plain;
  return JSON.stringify({ format: FORMAT, version, chats: exported }, null, 2) + "\n";
}

/** The selected branch, with thoughts as quotations and documents by name. */
export function toMarkdown(chat: Chat): string {
  const blocks = [`# ${chat.title}`];
  if (chat.system) blocks.push(`## ${t.systemPrompt}`, chat.system);
  for (const { role, content, thought, documents = [] } of pathTo(chat, chat.leaf)) {
    blocks.push(`## ${t[role]}`, ...documents.map(({ name }) => `*${name}*`));
    if (thought) blocks.push(thought.replace(/^/gm, "> "));
    blocks.push(content);
  }
  return blocks.join("\n\n") + "\n";
}
