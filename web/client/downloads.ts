// Listing and deleting downloads, which needs the download library and no engine.
import { RwkvError } from "./errors.js";
import { runtimeFileUrl } from "./location.js";
import { refuseUnknown, requireObject, resolveUrl } from "./options.js";
import type * as Api from "./rwkv-web.js";

export type Library = typeof import("../downloads/engine/index.js");

export function importLibrary(url: URL): Promise<Library> {
  return import(/* @vite-ignore */ /* webpackIgnore: true */ url.href);
}

export function libraryAt(baseUrl: string | URL | undefined): Promise<Library> {
  const url = runtimeFileUrl("rwkv-web-library.js", baseUrl);
  return importLibrary(url).catch(() => {
    throw new RwkvError("runtime", `${url.href} could not be fetched. Check baseUrl.`);
  });
}

export const listDownloads: typeof Api.listDownloads = async (options = {}) => {
  refuseUnknown(requireObject(options), ["baseUrl"]);
  return (await libraryAt(options.baseUrl)).listDownloads();
};

export const deleteDownloads: typeof Api.deleteDownloads = async (options = {}) => {
  refuseUnknown(requireObject(options), ["source", "baseUrl"]);
  const spellings = "source" in options ? spellingsOf(options.source) : undefined;
  const library = await libraryAt(options.baseUrl);
  return library.deleteDownloads(spellings).catch(() => {
    throw new RwkvError("file", "A file could not be deleted. A download of it may be under way.");
  });
};

/** The ways in which a source may be listed: as it is, as a catalogue name, or as a full URL. */
function spellingsOf(source: string | URL | undefined): string[] {
  // `{ source: undefined }` is probably a mistake, and must not delete everything.
  if (source == null) throw new RwkvError("option", "source must be a URL or a catalogue name.");
  const text = String(source).trim();
  return [text, text.toLowerCase().replace(/^modelscope:/, ""), resolveUrl(text).href];
}
