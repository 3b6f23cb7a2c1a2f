// The name under which tabs share a model. Equal names must mean equal results.
import { isBlob } from "../options.js";
import type { LoadOptions } from "../rwkv-web.js";

/** Filled in by the build: a hash of the engine and of the client. */
declare const BUILD_ID: string;

const HASH_SLICE_BYTES = 16 << 20;

const blobHashes = new WeakMap<Blob, Promise<string>>();

/** How the names of one site's engines begin. */
export function sitePrefix(workerUrl: URL): string {
  return `rwkv-web.engine ${workerUrl.pathname} ${BUILD_ID} `;
}

/** The name for these options. The initial state is left out, since each tab has its own. */
export async function engineName(workerUrl: URL, options: LoadOptions): Promise<string> {
  const { model, modelId, backend, quant, lora, loraAlpha, tokenizer, layout } = options;
  const description = await describe({
    model: modelId ? { modelId } : [model].flat(),
    backend: backend ?? "auto",
    quant: quant ?? "none",
    lora: (lora ?? []).map((adapter) => ({
      ...adapter,
      source: [adapter.source].flat(),
      strength: adapter.strength ?? 1,
    })),
    loraAlpha,
    tokenizer,
    layout,
    runAhead: options.runAhead ?? true,
    cache: options.cache ?? true,
  });
  return sitePrefix(workerUrl) + (await hashText(JSON.stringify(description)));
}

/** A value as JSON's data, with sorted keys and with each file as its name and its content's hash. */
async function describe(value: unknown): Promise<unknown> {
  if (isBlob(value)) return { name: (value as File).name, hash: await hashBlob(value) };
  if (Array.isArray(value)) return Promise.all(value.map(describe));
  if (value == null) return null;
  if (typeof value !== "object") return `${typeof value} ${String(value)}`;
  const given = Object.entries(value).filter(([, entry]) => entry != null);
  const sorted = given.sort(([first], [second]) => (first < second ? -1 : 1));
  return Promise.all(sorted.map(async ([key, entry]) => [key, await describe(entry)]));
}

/** A file that cannot be read is like no other. The load then says what is wrong with it. */
function hashBlob(blob: Blob): Promise<string> {
  const hash = blobHashes.get(blob) ?? hashSlices(blob).catch(() => crypto.randomUUID());
  blobHashes.set(blob, hash);
  return hash;
}

async function hashSlices(blob: Blob): Promise<string> {
  let hashes = "";
  for (let start = 0; start < blob.size; start += HASH_SLICE_BYTES) {
    hashes += await hashBytes(await blob.slice(start, start + HASH_SLICE_BYTES).arrayBuffer());
  }
  return hashText(hashes);
}

function hashText(text: string): Promise<string> {
  return hashBytes(new TextEncoder().encode(text));
}

async function hashBytes(bytes: BufferSource): Promise<string> {
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
  return btoa(String.fromCharCode(...digest));
}
