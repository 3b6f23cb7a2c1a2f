// Reading the settings and records of older releases. Every case so far concerns the first
// release, the one before 0.1.0.
//
// Old records are read as they are and not rewritten: several sites can share one origin's storage,
// and some of them may still be the older release.
import { readPreference, SITE, text } from "./preference.js";

/** The system prompt that the first release stored for all the sites of an origin at once. */
export function originWideSystemPrompt(): string | undefined {
  return readPreference("system", text);
}

/** The site that a chat belongs to. The first release recorded none, so its chats show in all. */
export function siteOfChat(chat: { site?: string }): string {
  return chat.site ?? SITE;
}

/** What the first release filed a model's chat states under: the start of today's fingerprint. */
export function firstReleaseModelKey(fingerprint: string): string {
  return fingerprint.split("-")[0]!;
}

/**
 * The site's model for a visitor of the first release, which kept no record of what the site had
 * published. It is the oldest whole model among the site's stored files, which come newest first.
 */
export function unrecordedSiteModel<Item extends { kind: string; complete: boolean }>(
  siteItems: readonly Item[],
): Item | undefined {
  return siteItems.findLast(({ kind, complete }) => kind === "model" && complete);
}

/** Whether a stored file that has just been opened as a model was filed as something else. */
export function isMisfiledModel(stored: { kind: string }, openedAs: string): boolean {
  return openedAs === "model" && stored.kind !== "model";
}

/**
 * The end of the text that records a site's choices. The first release had neither of these,
 * and another text for the same choices would make every visitor's own choice look out of date.
 */
export function siteChoicesAddedLater(site: { loraAlpha?: number; layout?: string }): unknown[] {
  return [site.loraAlpha, site.layout].filter((choice) => choice != null);
}
