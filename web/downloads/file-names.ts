// What a file's name says about its part in a model.

/** A file that holds tensors. */
export const WEIGHTS_NAME = /\.(safetensors|st|pth|pt|ckpt|bin|gguf|state|rmpack)$/i;
/** A config or a vocabulary, which lies beside the weights. */
export const COMPANION_NAME = /^((adapter_)?config\.json|tokenizer\.json|.*vocab.*\.(txt|json))$/i;
/** The names under which Hugging Face's libraries save weights, in a folder with a config. */
export const HUGGING_FACE_NAME = /^(pytorch_|adapter_)?model[-.]/i;

const SHARD_NAME = /^(?<stem>.*-)(?<number>\d{5})(?<tail>-of-(?<count>\d{5})\.\w+)$/;
const MAX_SHARDS = 1024;

export function baseName(path: string): string {
  return path.slice(path.lastIndexOf("/") + 1);
}

export function folderName(path: string): string {
  return path.slice(0, path.lastIndexOf("/") + 1);
}

/** The paths of all the shards that this is one of, in order. Any other file stands alone. */
export function shardPaths(path: string): string[] {
  const shard = SHARD_NAME.exec(path)?.groups;
  const count = Math.min(Number(shard?.count ?? 0), MAX_SHARDS);
  if (!shard || count === 0) return [path];
  return Array.from({ length: count }, (_, index) => {
    return `${shard.stem}${String(index + 1).padStart(5, "0")}${shard.tail}`;
  });
}

/** Undoes percent-encoding. A percent sign that starts no escape stands for itself. */
export function percentDecode(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** The last part of a URL's path, which may be empty. */
export function nameInUrl(url: string): string {
  return percentDecode(baseName(new URL(url).pathname));
}
