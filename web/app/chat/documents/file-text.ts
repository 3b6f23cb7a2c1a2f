// From a file to its text, or to an error that says why not.
import { readText } from "../../ui/index.js";
import { t } from "./strings.js";

/** Of all of a message's documents. A whole chat may have twice as many. */
export const MAX_CHARACTERS = 1_000_000;
const MAX_MEGABYTES = 100;
const MOST_BYTES_A_CHARACTER = 4;

export async function readDocument(file: File, room: number): Promise<string> {
  if (file.size > MAX_MEGABYTES * 1e6) throw new Error(t.tooLarge(MAX_MEGABYTES));
  const start = await file
    .slice(0, 1024)
    .text()
    .catch(() => Promise.reject(new Error(t.unreadable)));
  const isPdf = start.startsWith("%PDF-") || /\.pdf$/i.test(file.name);
  const text = (await (isPdf ? pdfText(file, room) : plainText(file, start, room))).trim();
  if (!text) throw new Error(isPdf ? t.scan : t.empty);
  if (text.length > room) throw new Error(t.tooLong(MAX_CHARACTERS));
  return text;
}

async function plainText(file: File, start: string, room: number): Promise<string> {
  if (start.includes("\0") && !/\.(txt|md)$/i.test(file.name)) throw new Error(t.notText);
  if (file.size > MOST_BYTES_A_CHARACTER * room) throw new Error(t.tooLong(MAX_CHARACTERS));
  const text = await readText(file);
  if (text === undefined || text.includes("\0")) throw new Error(t.notUtf8);
  return text.replace(/\r\n?/g, "\n");
}

async function pdfText(file: File, room: number): Promise<string> {
  const url = new URL("pdf/reader.js", document.baseURI).href;
  const reader: typeof import("./pdf.js") = await import(url).catch(() => {
    throw new Error(t.noReader);
  });
  return reader.textOf(await file.arrayBuffer(), room).catch((error: Error) => {
    throw new Error(error.name === "PasswordException" ? t.locked : t.damaged);
  });
}
