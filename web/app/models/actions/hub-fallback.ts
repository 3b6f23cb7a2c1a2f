// Falling back to ModelScope, for those who cannot reach the hub that is set, and moving downloads
// from one hub to another.
import {
  CATALOGUE,
  DownloadError,
  entryLocation,
  hasReason,
  hubItemId,
  isModelScope,
  type Item,
  type ItemSpec,
  lookUpFiles,
  modelScopeRepo,
} from "../../../downloads/index.js";
import { hub, modelScope } from "../../library/index.js";

/** Whether ModelScope is known to have the repository that could not be had from `address`. */
export function modelScopeMayHelp(error: unknown, address: string, repo?: string): boolean {
  const unreachable = hasReason(error, "network", "server", "web-page", "rate-limited");
  return unreachable && !isModelScope(address) && !!repo && !!modelScopeRepo(repo);
}

/** Whether an unfinished download began on another hub than the one that is set. */
export function isOnOtherHub({ complete, repo, files }: Item): boolean {
  return !complete && !!repo && !files[0]?.url?.startsWith(`${hub.value}/`);
}

/** Makes ModelScope the hub, for this and all later downloads. */
export function switchToModelScope(): void {
  hub.value = modelScope.value;
}

/** An unfinished download on the hub that is now set or, if that lacks it, where it began. */
export async function moveDownload(item: Item): Promise<ItemSpec> {
  const isNameKnown = !isModelScope(hub.value) || !!modelScopeRepo(item.repo!);
  if (isNameKnown) return findOnCurrentHub(item);
  // On ModelScope the same name may be someone else's repository, so the hashes must agree.
  const found = await findOnCurrentHub(item).catch(() => undefined);
  const hashes = item.files.flatMap((file) => file.sha256 ?? []);
  const hasSameWeights = hashes.every((hash) => found?.files.some((file) => file.sha256 === hash));
  return found && hasSameWeights ? found : item;
}

/** Looks an item up on the hub that is set. Each file with the same hash resumes where it was. */
async function findOnCurrentHub(item: Item): Promise<ItemSpec> {
  const repo = item.repo!;
  const id = item.replaces ?? item.id;
  const entry = CATALOGUE.find((other) => hubItemId(other) === id);
  const path = id.slice(hubItemId({ repo, path: "" }).length);
  const found = await lookUpFiles(
    entry ? entryLocation(entry, hub.value) : { hub: hub.value, repo, revision: "main", path },
  );
  if (!("spec" in found)) throw new DownloadError("not-found", { file: item.name });
  return { ...found.spec, quant: item.quant };
}
