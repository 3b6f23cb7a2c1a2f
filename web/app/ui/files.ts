// Files that the user picks, and files that the page saves.

const MAX_NAME_CHARACTERS = 50;
/** How long the browser is given to start a download before its URL is revoked. */
const DOWNLOAD_START_MILLISECONDS = 60_000;

/** A file name, without an extension, that any file system accepts. */
export function fileName(title: string): string {
  const words = title.match(/[\p{L}\p{M}\p{N}]+/gu) ?? ["chat"];
  return [...words.join("-")].slice(0, MAX_NAME_CHARACTERS).join("");
}

/** Hands a file to the browser's downloads. */
export function saveFile(name: string, contents: Blob): void {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(contents);
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), DOWNLOAD_START_MILLISECONDS);
}

/** Opens the file picker. Gives no files if it is cancelled. */
export function pickFiles(accept: string): Promise<File[]> {
  const input = Object.assign(document.createElement("input"), {
    type: "file",
    accept,
    multiple: true,
  });
  return new Promise((resolve) => {
    input.onchange = () => resolve([...(input.files ?? [])]);
    input.oncancel = () => resolve([]);
    input.click();
  });
}

/**
 * A file's text, decoded as the engine does it: UTF-8, or UTF-16 after its byte-order mark.
 * Undefined for any other encoding, since GBK, say, must not turn into replacement characters.
 */
export async function readText(file: Blob): Promise<string | undefined> {
  const bytes = new Uint8Array(await file.arrayBuffer());
  try {
    return new TextDecoder(encodingOf(bytes), { fatal: true }).decode(bytes);
  } catch {
    return undefined;
  }
}

function encodingOf([first, second]: Uint8Array): string {
  if (first === 0xff && second === 0xfe) return "utf-16le";
  if (first === 0xfe && second === 0xff) return "utf-16be";
  return "utf-8";
}
