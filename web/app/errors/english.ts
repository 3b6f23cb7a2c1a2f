// The download library's errors in English. The engine's errors come with their own English text.
import type { RwkvError } from "rwkv-web";
import type { DownloadReason } from "../../downloads/index.js";
import { formatDuration } from "../i18n/format.js";

export const DOWNLOAD_REASONS: Record<DownloadReason, (details: RwkvError["details"]) => string> = {
  "bad-address": ({ text }) =>
    `“${text}” is not a URL, a Hugging Face link or owner/repo. For a file on this device, use “Choose files”.`,
  network: ({ host }) =>
    `The connection to ${host} failed, or that server does not let other sites read its files (CORS). Check the connection and try again.`,
  "not-found": ({ file }) =>
    `The server does not have ${file} (404). It may have been renamed or removed.`,
  "no-repository": ({ repository }) =>
    `The hub has no public repository ${repository}. Check the spelling.`,
  gated: ({ file }) => `${file} needs a sign-in. Download it yourself, and open the file here.`,
  "rate-limited": ({ seconds }) =>
    `The server has had too many requests (429). Try again in ${formatDuration(Number(seconds))}.`,
  server: ({ status }) => `The server failed (${status}). Try again later.`,
  "web-page": ({ file }) =>
    `The server sent a web page in place of ${file}, perhaps a sign-in page. Check the address and the network.`,
  "wrong-size": ({ file }) =>
    `The server sent ${file} at another size than it should have. Try again later.`,
  "wrong-hash": ({ file }) =>
    `${file} arrived damaged: its SHA-256 is not the published one, so it was thrown away. Try again.`,
  unreadable: ({ file }) => `${file} has moved or changed since it was chosen. Choose it again.`,
  evicted: ({ file }) => `The browser no longer has all of ${file}. Delete it, and get it again.`,
  changed: ({ file }) => `${file} changed on the server while it was read. Try again.`,
  "wrong-range": ({ file }) => `The server sent the wrong part of ${file}. Try again later.`,
  busy: () => "Another tab is working on this file. Pause it there, or close that tab.",
  "storage-full": () =>
    "The browser's storage is full. Delete a model or free some disk space, then try again.",
  "storage-refused": () =>
    "This browser does not let the page store files, as in a private window or without HTTPS. A model still runs from a file or an address, but is not kept.",
};
