// The download library's state as signals, and the page's choice of hubs.
import { computed, signal } from "@preact/signals";
import {
  DEFAULT_HUBS,
  type DownloadStatus,
  ENGINE_ID_PREFIX,
  hubAddress,
  type Hubs,
  type Item,
  libraryState,
  onDownloadStatus,
  onLibraryChange,
} from "../../downloads/index.js";
import { preference } from "../storage/preference.js";

const library = signal(libraryState());
onLibraryChange((state) => (library.value = state));

/** Every record, newest first. */
export const items = computed(() => library.value.items);
/** The items that the page lists: not an embedded engine's, nor one that is being deleted. */
export const pageItems = computed(() =>
  items.value.filter(({ id, files }) => files.length > 0 && !id.startsWith(ENGINE_ID_PREFIX)),
);
export const space = computed(() => library.value.space);
export const storageRefused = computed(() => library.value.isRefused);

export function findItem(id: string | undefined): Item | undefined {
  return items.value.find((item) => item.id === id);
}

/** An item's name. Of several with one name, the second and later are numbered: "lora.st (2)". */
export function itemName({ id, name }: Item): string {
  const namesakes = pageItems.value.filter((other) => other.name === name && !other.replaces);
  const position = namesakes.toReversed().findIndex((other) => other.id === id);
  return position > 0 ? `${name} (${position + 1})` : name;
}

/** This tab's downloads, by item. An incomplete item that is not here is paused, or another tab's. */
export const downloads = signal<ReadonlyMap<string, DownloadStatus>>(new Map());
onDownloadStatus((id, status) => {
  const next = new Map(downloads.peek());
  if (status) next.set(id, status);
  else next.delete(id);
  downloads.value = next;
});

/** Where catalogue names and Hugging Face's links lead. */
export const hub = preference("hub", DEFAULT_HUBS.hub, hubAddress);
/** ModelScope has more than one address. The one that was last set as the hub is offered. */
export const modelScope = preference("modelscope", DEFAULT_HUBS.modelScope, hubAddress);

export function chosenHubs(): Hubs {
  return { hub: hub.value, modelScope: modelScope.value };
}
