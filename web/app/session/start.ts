// What the page opens with: the last model used here, else the site's, else the starter.
import { effect, signal } from "@preact/signals";
import { openLibrary } from "../../downloads/index.js";
import { activeAssistantId } from "../storage/assistant-settings.js";
import { load } from "./loading.js";
import { measureDevice } from "./memory.js";
import { isGone, lastSetup, partsOf, recall, type Setup } from "./setup.js";
import { readSite, siteChoices } from "./site.js";
import { isSiteItem, siteSetup } from "./site-files.js";
import { status } from "./state.js";

/** Set while a model loads. If it is there at the start, loading ended the tab. */
const LOADING_MARK = "rwkv-web.loading";

/** The model that was not loaded, so that the tab does not die again and again. */
export const crashedOn = signal<Setup | undefined>(undefined);

export function startSession(): void {
  const crashed = mark(false);
  void load(async () => {
    await Promise.all([measureDevice(), openLibrary().then(readSite)]);
    const setup = await openingSetup();
    if (!crashed || !setup.model) return setup;
    if (activeAssistantId.value)
      activeAssistantId.value = ""; // Its chats will ask before loading it again.
    else crashedOn.value = setup;
    return {};
  });
  effect(() => void mark(status.value.phase === "loading"));
  addEventListener("pagehide", () => mark(false));
}

/** Only the default assistant follows the site to other files, and does without a missing part. */
export function recalled(assistant: string): Setup | undefined {
  const last = lastSetup.of(assistant).value;
  if (!assistant) return recall(siteChoices(), last);
  return last && !partsOf(last.setup).some(isGone) ? last.setup : undefined;
}

export async function openingSetup(): Promise<Setup> {
  if (!recalled(activeAssistantId.value)) activeAssistantId.value = "";
  const last = recalled(activeAssistantId.value);
  if (last && !partsOf(last).some(isSiteItem)) return last;
  const published = await siteSetup(); // Also brings the stored copies up to date.
  return recalled(activeAssistantId.value) ?? published;
}

/** Says whether the mark was set before. */
function mark(loading: boolean): boolean {
  try {
    const before = sessionStorage.getItem(LOADING_MARK) !== null;
    if (loading) sessionStorage.setItem(LOADING_MARK, "1");
    else sessionStorage.removeItem(LOADING_MARK);
    return before;
  } catch {
    return false;
  }
}
