// The service worker. It caches one whole build of the site, and serves the page from that build alone.
// Models do not pass through here: they are in the library, which can append and read in slices.

/** Filled in by the build: each file's integrity hash, and one hash of them all. */
declare const BUILD: { id: string; files: Record<string, string> };

/** TypeScript's own declarations for service workers cannot be loaded beside those of the DOM. */
interface ServiceEvent extends Event {
  waitUntil(work: Promise<unknown>): void;
  respondWith(response: Promise<Response>): void;
  request: Request;
  data: unknown;
  ports: readonly MessagePort[];
}

const worker = self as unknown as {
  registration: ServiceWorkerRegistration;
  clients: { claim(): Promise<void>; matchAll(options: object): Promise<{ url: string }[]> };
  skipWaiting(): Promise<void>;
  addEventListener(type: string, listener: (event: ServiceEvent) => void): void;
};

const { scope } = worker.registration;
/** Other sites may share the origin, and with it the caches. */
const PREFIX = `rwkv-web ${scope} `;
const CACHE = PREFIX + BUILD.id;
/** `rwkv-web build` writes these anew. */
const SETTINGS = ["site.json", "manifest.webmanifest"];
/** Few visitors need these, so each is cached once it has been asked for. */
const ON_DEMAND = "pdf/";
const SETTINGS_WAIT_MILLISECONDS = 4000;

/** Caches the build. A file of another build fails its hash, and the browser tries again later. */
async function install(): Promise<void> {
  const files = Object.keys(BUILD.files).map(async (name) => {
    const isWanted = !name.startsWith(ON_DEMAND) || (await caches.match(scope + name));
    if (isWanted) await cacheFile(name);
  });
  await Promise.all([...files, ...SETTINGS.map(fetchSettings)]);
}

async function cacheFile(name: string): Promise<void> {
  const response = await fetch(scope + name, { integrity: BUILD.files[name], cache: "no-cache" });
  // A copy, since a page cannot be opened from a response that was redirected.
  await (await caches.open(CACHE)).put(scope + name, new Response(response.body, response));
}

/** Deletes the caches of this site's earlier builds. */
async function activate(): Promise<void> {
  for (const name of await caches.keys()) {
    if (name.startsWith(PREFIX) && name !== CACHE) await caches.delete(name);
  }
  await worker.clients.claim();
}

/** The publisher's choices change without a new build, so the server is asked first. */
async function fetchSettings(name: string): Promise<Response> {
  const url = scope + name;
  const cache = await caches.open(CACHE);
  const cached = await cache.match(url);
  const signal = cached && AbortSignal.timeout(SETTINGS_WAIT_MILLISECONDS);
  const fresh = await fetch(url, { cache: "no-cache", signal }).catch(() => Response.error());
  if (!fresh.ok || fresh.headers.get("Content-Type")?.includes("html")) return cached ?? fresh;
  await cache.put(url, fresh.clone()).catch(() => undefined);
  return fresh;
}

/** A file of the build, with the headers that allow threads, which few static hosts send. */
async function serveFromBuild(name: string): Promise<Response> {
  const lookUp = () => caches.match(scope + name, { cacheName: CACHE, ignoreVary: true });
  let found = await lookUp();
  if (!found) {
    await cacheFile(name).catch(() => undefined); // Storage may be full, or the build replaced.
    found = (await lookUp()) ?? (await fetch(scope + name));
  }
  const response = new Response(found.body, found);
  response.headers.set("Cross-Origin-Opener-Policy", "same-origin");
  response.headers.set("Cross-Origin-Embedder-Policy", "require-corp");
  return response;
}

/** Takes over if one tab is open. Another would go on running the old build, with parts of this. */
async function takeOver(reply: MessagePort | undefined): Promise<void> {
  const tabs = await worker.clients.matchAll({ type: "window", includeUncontrolled: true });
  const isOnlyTab = tabs.filter(({ url }) => url.startsWith(scope)).length <= 1;
  reply?.postMessage(isOnlyTab);
  if (isOnlyTab) await worker.skipWaiting();
}

worker.addEventListener("install", (event) => event.waitUntil(install()));
worker.addEventListener("activate", (event) => event.waitUntil(activate()));
worker.addEventListener("message", (event) => {
  if (event.data === "take-over") event.waitUntil(takeOver(event.ports[0]));
});
worker.addEventListener("fetch", (event) => {
  const { method, url } = event.request;
  if (method !== "GET" || !url.startsWith(scope)) return;
  const name = url.slice(scope.length).replace(/[?#].*/, "") || "index.html";
  if (SETTINGS.includes(name)) event.respondWith(fetchSettings(name));
  else if (Object.hasOwn(BUILD.files, name)) event.respondWith(serveFromBuild(name));
});

export {};
