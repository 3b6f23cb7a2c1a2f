/** A title, as any file system takes it. */
export function fileName(title: string): string {
  const words = title.match(/[\p{L}\p{M}\p{N}]+/gu) ?? ["chat"];
  return [...words.join("-")].slice(0, 50).join("");
}

/** Hands a file to the browser's downloads. */
export function saveFile(name: string, contents: Blob): void {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(contents);
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** Opens the file picker. Gives no files if it is cancelled. */
export function pickFiles(accept: string): Promise<File[]> {
  const input = Object.assign(document.createElement("input"), {
    type: "file",
    accept,
    multiple: true,
  });
  return new Promise((resolve) => {
    input.onchange = input.oncancel = () => resolve([...(input.files ?? [])]);
    input.click();
  });
}

/** Undefined unless the file is UTF-8: GBK, say, must not become replacement characters. */
export async function readText(file: Blob): Promise<string | undefined> {
  const bytes = await file.arrayBuffer();
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    return undefined;
  }
}
