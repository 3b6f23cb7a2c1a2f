// The way to ModelScope, for those who cannot reach the hub that is set.
import { CATALOGUE } from "../library/catalogue.js";
import { remove } from "../library/downloads.js";
import { entryId, find } from "../library/finding.js";
import { hub, isModelScope, modelScope, modelScopeRepo } from "../library/hub.js";
import type { Described, Item } from "../library/item.js";
import { entryPlace } from "../library/places.js";
import { isProblem, Problem } from "../library/problem.js";
import { updateItem } from "../library/store.js";

/** Whether ModelScope is known to have the repository that could not be had from `address`. */
export function modelScopeMayHelp(error: unknown, address: string, repo?: string): boolean {
  const unreachable = isProblem(error, "network", "server", "html", "rate");
  return unreachable && !isModelScope(address) && !!repo && !!modelScopeRepo(repo);
}

/** Whether an unfinished download began on another hub than the one set, which has it too. */
export function isOnOtherHub({ complete, repo, files, replaces }: Item): boolean {
  const elsewhere = !complete && !replaces && !files[0]?.url?.startsWith(`${hub.value}/`);
  return elsewhere && !!repo && (!isModelScope(hub.value) || !!modelScopeRepo(repo));
}

/** For later downloads too. */
export function switchToModelScope(): void {
  hub.value = modelScope.value;
}

/** An unfinished download, on the hub that is now set. It goes on if the hashes are the same. */
export async function moveDownload(item: Item): Promise<Described> {
  const repo = item.repo!;
  const entry = CATALOGUE.find((other) => entryId(other) === item.id);
  const path = item.id.slice(entryId({ repo, path: "" }).length);
  const found = await find(
    entry ? entryPlace(entry) : { hub: hub.value, repo, revision: "main", path },
  );
  if (!("one" in found)) throw new Problem("missing", item.name);
  const { files } = found.one;
  const same =
    files.length === item.files.length &&
    files.every(({ sha256 }, index) => sha256 && sha256 === item.files[index]!.sha256);
  await (same ? updateItem(item.id, { files }) : remove(item));
  return { ...found.one, quant: item.quant };
}
