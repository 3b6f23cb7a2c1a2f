// Which weights a setup needs, and how it can do with those that another tab has.
import { isFromServer } from "../../../downloads/index.js";
import { findItem } from "../../library/index.js";
import { backend } from "../memory.js";
import { type Adapter, adaptersKey, baseKey, type Part, type Setup } from "../setup.js";
import type { TabRecord, Weights } from "./roster.js";

/** The engine's option `modelId`. It is the same for a picked file and for the copy of it. */
export function modelIdOf({ id, sources = [] }: Part): string {
  const item = findItem(id);
  if (item && isFromServer(item)) return item.folder; // An update keeps the id, and not the folder.
  const describe = (source: unknown) =>
    source instanceof File ? [source.name, source.size, source.lastModified] : String(source);
  return id ?? JSON.stringify(sources.map(describe));
}

export function weightsOf(setup: Setup, merged: readonly Adapter[]): Weights {
  const base = JSON.stringify([setup.model && modelIdOf(setup.model), baseKey(setup)]);
  return { base, backend, merged: adaptersKey(merged) };
}

export function areSame(first: Weights, second: Weights | undefined): boolean {
  return second !== undefined && keyOf(first) === keyOf(second);
}

/** A text that is equal for the same weights. */
export function keyOf({ base, backend, merged }: Weights): string {
  return JSON.stringify([base, backend, merged]);
}

/**
 * The first way to merge a setup's adapters that gives the weights of one of these tabs.
 * @param ways each list of adapters that the setup could have merged.
 */
export function wayToJoin(
  setup: Setup,
  ways: readonly (readonly Adapter[])[],
  tabs: readonly Weights[],
): readonly Adapter[] | undefined {
  return ways.find((merged) => tabs.some((tab) => areSame(weightsOf(setup, merged), tab)));
}

/** The tabs that a setup could join, if they sent their last adapter with each request. */
export function tabsToUnmerge<Tab extends TabRecord>(
  setup: Setup,
  ways: readonly (readonly Adapter[])[],
  tabs: readonly Tab[],
): Tab[] {
  return tabs.filter((tab) => {
    const merged = tab.mergedWithoutLast;
    return merged !== undefined && wayToJoin(setup, ways, [{ ...tab, merged }]);
  });
}
