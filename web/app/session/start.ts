// What the page opens with: the last model used here, else the site's, else the starter.
import { effect, signal } from "@preact/signals";
import { openLibrary } from "../../downloads/index.js";
import { activeAssistantId } from "../storage/assistant-settings.js";
import { load } from "./loader.js";
import { measureDevice } from "./memory.js";
import { isGone, lastSetup, partsOf, recall, type Setup } from "./setup.js";
import { isSitePart, readSite, siteChoices } from "./site.js";
import { siteSetup } from "./site-files.js";
import { status } from "./state.js";
import { watchFailovers } from "./tabs/failover.js";
import { listenToOtherTabs } from "./tabs/requests.js";

/** This key is in sessionStorage while a model loads. If it is there at the start, the tab died. */
const LOADING_KEY = "rwkv-web.loading";

/** The model that was not loaded, so that the tab does not die again and again. */
export const crashedOn = signal<Setup | undefined>(undefined);

export function startSession(): void {
  const crashed = wasLoading();
  setLoading(false);
  listenToOtherTabs();
  watchFailovers();
  void load(async () => {
    await Promise.all([measureDevice(), openLibrary().then(readSite)]);
    const setup = await openingSetup();
    if (!crashed || !setup.model) return setup;
    // Another assistant's chats will ask before they load its model again.
    if (activeAssistantId.value) activeAssistantId.value = "";
    else crashedOn.value = setup;
    return {};
  });
  effect(() => setLoading(status.value.phase === "loading"));
  addEventListener("pagehide", () => setLoading(false));
}

/**
 * An assistant's last setup, if it can still be loaded. Only the default assistant, whose id is "",
 * follows the site to other files and does without a missing part.
 */
export function recalled(assistant: string): Setup | undefined {
  const last = lastSetup.of(assistant).value;
  if (!assistant) return recall(siteChoices(), last);
  return last && !partsOf(last.setup).some(isGone) ? last.setup : undefined;
}

/** The setup to open with. A site's files are brought up to date on the way. */
export async function openingSetup(): Promise<Setup> {
  if (!recalled(activeAssistantId.value)) activeAssistantId.value = "";
  const last = recalled(activeAssistantId.value);
  if (last && !partsOf(last).some(isSitePart)) return last;
  const published = await siteSetup();
  return recalled(activeAssistantId.value) ?? published;
}

function wasLoading(): boolean {
  try {
    return sessionStorage.getItem(LOADING_KEY) !== null;
  } catch {
    return false;
  }
}

function setLoading(isLoading: boolean): void {
  try {
    if (isLoading) sessionStorage.setItem(LOADING_KEY, "1");
    else sessionStorage.removeItem(LOADING_KEY);
  } catch {
    // Where storage is refused, no model is stored to be loaded again either.
  }
}
