// The files that a site publishes. They are copied into the library, so that they work offline.
// The copies change together, and only once every new file is whole.
import { signal } from "@preact/signals";
import { RwkvError } from "rwkv-web";
import {
  commitUpdates,
  describeUrl,
  download,
  DownloadError,
  fileNameAt,
  hasReason,
  type ItemFile,
  type ItemSpec,
  type Kind,
  planDownload,
  removeItem,
  REVALIDATION_MILLISECONDS,
  storedFiles,
  verifyOnServer,
} from "../../downloads/index.js";
import { findItem, items } from "../library/index.js";
import { unrecordedSiteModel } from "../storage/migrations.js";
import { preference, SITE } from "../storage/preference.js";
import { python } from "./python.js";
import { assistantsUsing, asStored, isGone, type Part, partsOf, type Setup } from "./setup.js";
import { isSitePart, nameOf, site, SITE_ID_PREFIX, SITE_ROOT, type Urls } from "./site.js";

/** Why the site's files could not be had, while those of an earlier visit stand in for them. */
export const outdated = signal<unknown>();

/** What the site had when all of it was last fetched. */
const lastWhole = preference<Setup | undefined>(`published:${SITE}`, undefined, (stored) =>
  stored ? Object(stored) : undefined,
);

/** The site's setup as it is stored, without asking the server. */
export function storedSiteSetup(): Setup | undefined {
  if (lastWhole.value) return lastWhole.value;
  const model = unrecordedSiteModel(
    items.value.filter((item) => isSitePart(item) && !item.replaces),
  );
  return model && { model: { id: model.id, name: model.name } };
}

/** The site's setup, with its copies brought up to date. If that fails, the earlier one. */
export async function siteSetup(): Promise<Setup> {
  const earlier = usableEarlierSetup();
  const update = new SiteUpdate(earlier);
  let setup: Setup;
  try {
    setup = await publishedSetup((kind, urls) => update.fetchPart(kind, urls));
  } catch (error) {
    if (!earlier) throw error;
    outdated.value = error;
    return earlier;
  }
  outdated.value = undefined;
  const isAllStored = partsOf(setup).every((part) => part.id !== undefined);
  if (!isAllStored) return publishedSetup((_, urls) => update.uncommittedPart(urls));
  await update.commit();
  lastWhole.value = asStored(setup);
  await removeUnpublished(setup);
  return setup;
}

function usableEarlierSetup(): Setup | undefined {
  const earlier = storedSiteSetup();
  const parts = earlier ? partsOf(earlier) : [];
  return parts.length > 0 && !parts.some(isGone) ? earlier : undefined;
}

/** The setup that `site.json` describes, with each part as `partAt` gives it. */
async function publishedSetup(partAt: (kind: Kind, urls: Urls) => Promise<Part>): Promise<Setup> {
  const { model, lora = [], loraAlpha, state, tokenizer, quant, layout } = site.value;
  const setup: Setup = { quant, loraAlpha };
  if (model) setup.model = { ...(await partAt("model", model)), layout };
  setup.lora = await Promise.all(
    lora.map(async ({ source, ...rest }) => ({ ...rest, part: await partAt("adapter", source) })),
  );
  if (state) setup.state = { ...(await partAt("state", state)), layout };
  if (tokenizer === "world" || tokenizer === "bytes") setup.tokenizer = tokenizer;
  else if (tokenizer) setup.tokenizer = await partAt("vocabulary", tokenizer);
  return setup;
}

/** Deletes the copies of files that the site no longer has, unless an assistant uses them. */
async function removeUnpublished(setup: Setup): Promise<void> {
  const published = partsOf(setup).map((part) => part.id);
  const unused = items.value.filter(
    ({ id }) => isSitePart({ id }) && !published.includes(id) && assistantsUsing(id).length === 0,
  );
  await Promise.allSettled(unused.map(removeItem));
}

/** One visit's downloads, which replace the stored copies only in `commit`. */
class SiteUpdate {
  /** For each part's id, the item that has its new files: that one, or an update beside it. */
  readonly #stored = new Map<string, string>();

  constructor(private readonly earlier: Setup | undefined) {}

  /** A part with no id could not be stored, and is read from the server. */
  async fetchPart(kind: Kind, urls: Urls): Promise<Part> {
    const id = partId(urls);
    const name = nameOf(urls);
    let files: ItemFile[];
    try {
      files = await this.#describe(urls);
    } catch (error) {
      // The server is away, which leaves a copy that has been in use as the best there is.
      if (!findItem(id)?.complete || this.#isReplacement(id)) throw error;
      this.#stored.set(id, id);
      return { id, name };
    }
    const spec = await planDownload({ id, kind, name, files });
    if (!(await this.#store(spec))) {
      await verifyOnServer(files);
      return { name, sources: absoluteUrls(urls), isPublished: true };
    }
    await this.#checkReplacement(spec);
    this.#stored.set(id, spec.id);
    return { id, name };
  }

  /** A fetched part for this visit alone, while the earlier copies stay as they are. */
  async uncommittedPart(urls: Urls): Promise<Part> {
    const name = nameOf(urls);
    const id = this.#stored.get(partId(urls));
    const sources = id ? await storedFiles(id, name) : absoluteUrls(urls);
    return { name, sources, isPublished: true };
  }

  async commit(): Promise<void> {
    const updates = [...this.#stored.values()].filter((id) => findItem(id)?.replaces);
    if (updates.length > 0) await commitUpdates(updates);
  }

  /** The files as the build listed them. Of any other, its server is asked. */
  async #describe(urls: Urls): Promise<ItemFile[]> {
    const stored = findItem(partId(urls));
    const signal = stored?.complete ? AbortSignal.timeout(REVALIDATION_MILLISECONDS) : undefined;
    const files = [urls].flat().map(async (written) => {
      const url = new URL(written, SITE_ROOT).href;
      const listed = site.value.files?.[written];
      if (listed) return { name: fileNameAt(url), url, bytes: listed.bytes, sha256: listed.sha256 };
      const storedFile = stored?.files.find((file) => file.url === url);
      return describeUrl(url, storedFile, signal);
    });
    return Promise.all(files);
  }

  /** Says whether the files are in the library. False if storage will not have them. */
  async #store(spec: ItemSpec): Promise<boolean> {
    if (findItem(spec.id)?.complete) return true;
    if (this.earlier) {
      const listed = spec.files.filter((file) => file.sha256);
      await Promise.all(listed.map(checkUploaded));
    }
    try {
      if (await download(spec)) return true;
    } catch (error) {
      if (!hasReason(error, "storage-full", "storage-refused", "busy")) throw error;
      const partial = findItem(spec.id);
      if (partial) await removeItem(partial).catch(() => undefined);
    }
    return false;
  }

  /** Whether taking this item would be the end of files that an earlier visit has used. */
  #isReplacement(id: string): boolean {
    return this.earlier !== undefined && !partsOf(this.earlier).some((part) => part.id === id);
  }

  /** With no hash to go by, a file may be a half-uploaded one. The engine can tell by its header. */
  async #checkReplacement({ id, name, kind, files }: ItemSpec): Promise<void> {
    const hasHashes = files.every((file) => file.sha256);
    if (hasHashes || kind === "vocabulary" || !this.#isReplacement(id)) return;
    try {
      await (await python()).inspect(await storedFiles(id, name));
    } catch (error) {
      if (!(error instanceof RwkvError)) throw error;
      // The engine refuses a sound adapter or state too, as a model.
      if (kind === "model" ? error.code === "file" : error.reason === "cut-off") throw error;
    }
  }
}

/** Fails at once, with no retries, so that a visitor who has the earlier files need not wait. */
async function checkUploaded(file: ItemFile): Promise<void> {
  const signal = AbortSignal.timeout(REVALIDATION_MILLISECONDS);
  const { bytes } = await describeUrl(file.url!, undefined, signal).catch((error: unknown) => {
    throw signal.aborted ? new DownloadError("network", { host: location.host }) : error;
  });
  if (bytes !== undefined && bytes !== file.bytes) {
    throw new DownloadError("wrong-size", { file: file.name });
  }
}

function partId(urls: Urls): string {
  return SITE_ID_PREFIX + [urls].flat().join(" ");
}

function absoluteUrls(urls: Urls): string[] {
  return [urls].flat().map((url) => new URL(url, SITE_ROOT).href);
}
