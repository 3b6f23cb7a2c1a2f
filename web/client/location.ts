// Where the client's other files lie.
import { RwkvError } from "./errors.js";
import { resolveUrl } from "./options.js";

/** The URL of one of the runtime's files: in `baseUrl`, or else in the folder of this script. */
export function runtimeFileUrl(name: string, baseUrl: string | URL | undefined): URL {
  let base: string | URL = import.meta.url; // The Vite plug-in puts its own folder here.
  if (baseUrl != null) {
    base = resolveUrl(baseUrl);
    if (!base.pathname.endsWith("/")) base.pathname += "/";
  }
  const url = new URL(name, base);
  if (url.protocol !== "file:" && url.origin === location.origin) return url;
  throw new RwkvError(
    "runtime",
    `Browsers run workers only over HTTP(S) from the page's own origin, and ${url.href} is not. ` +
      "Serve the folder that `rwkv-web build` wrote with the page, and name it in baseUrl.",
  );
}
