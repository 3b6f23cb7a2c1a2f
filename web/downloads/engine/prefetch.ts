// Starts a model's download from the page, before Python is there to ask for it.
//
// Python's own download of the file waits for this one's Web Lock, and then finds the file stored,
// or goes on from where this one stopped. So no failure is reported here: Python meets it again.
import { HUGGING_FACE_NAME, nameInUrl, shardPaths, WEIGHTS_NAME } from "../file-names.js";
import { RangeReader } from "../http/range-reader.js";
import { hubFileUrl, parseCatalogueName } from "../hubs/addresses.js";
import { DEFAULT_HUBS } from "../hubs/catalogue.js";
import { hasCopy, hasRecord, prepareDownload, removeCopy } from "./cache.js";

/** A hub's page about a file, which has the file's name too. */
const FILE_PAGE = /\/(blob|file\/view)\//;

export interface Prefetch {
  /** Ends the transfer. With `discard`, a file that the library did not have before is deleted. */
  stop(options: { discard: boolean }): Promise<void>;
}

/**
 * Resolves once Python may open the file too, or to undefined if there is nothing to fetch.
 * @param source a file's absolute URL, or a catalogue name
 */
export async function prefetch(
  source: string,
  onProgress: (done: number, total: number) => void,
  signal: AbortSignal,
): Promise<Prefetch | undefined> {
  const location = parseCatalogueName(source, DEFAULT_HUBS);
  const url = location ? hubFileUrl(location) : source;
  // Python replaces an outdated copy, together with any files that belong to it.
  if (!isWholeModel(url) || (await hasCopy(source))) return undefined;
  const isNew = !hasRecord(source);
  const reader = await RangeReader.open(url, nameInUrl(url), signal);
  if (reader.size === 0) return undefined;
  const download = await prepareDownload(source, reader, signal);

  const stopper = new AbortController();
  const report = (done: number) => onProgress(done, reader.size);
  const ended = download.run(report, AbortSignal.any([signal, stopper.signal])).then(
    () => report(reader.size),
    () => undefined,
  );
  // This server ignores `Range`. Until the file is stored, Python's first request would repeat it.
  if (reader.whole) await ended;
  return {
    async stop({ discard }) {
      stopper.abort();
      await ended;
      if (discard && isNew) await removeCopy(source);
    },
  };
}

/** Whether the URL names weights that come with no other files, such as shards or a config. */
function isWholeModel(url: string): boolean {
  const { protocol, pathname } = new URL(url);
  if (!protocol.startsWith("http") || FILE_PAGE.test(pathname)) return false;
  const name = nameInUrl(url);
  const hasConfig = pathname.includes("/resolve/") && HUGGING_FACE_NAME.test(name);
  return WEIGHTS_NAME.test(name) && !hasConfig && shardPaths(name).length === 1;
}
