// From a file to its text, or to an error that tells the user why it has none.
import { readText } from "../../ui/files.js";
import { replaceRadicals } from "./radicals.js";
import { t } from "./strings.js";

/** The limit for all of a message's documents together. The engine allows a chat twice as many. */
export const MAX_CHARACTERS = 1_000_000;
const MAX_MEGABYTES = 100;
const MAX_BYTES_PER_CHARACTER = 4;
/** How much of a file is looked at to tell its type. */
const SAMPLE_BYTES = 1024;

/** The text of a plain text file or a PDF, which may have up to `maxCharacters`. */
export async function extractText(file: File, maxCharacters: number): Promise<string> {
  if (file.size > MAX_MEGABYTES * 1e6) throw new Error(t.tooLarge(MAX_MEGABYTES));
  const sample = await file.slice(0, SAMPLE_BYTES).text().catch(failAsUnreadable);
  const isPdf = sample.startsWith("%PDF-") || /\.pdf$/i.test(file.name);

  const untrimmed = isPdf
    ? await pdfText(file, maxCharacters)
    : await plainText(file, sample, maxCharacters);
  const text = untrimmed.trim();
  if (text === "") throw new Error(isPdf ? t.scan : t.empty);
  if (text.length > maxCharacters) throw new Error(t.tooLong(MAX_CHARACTERS));
  return text;
}

/** A picked file cannot be read once it has been moved or changed. */
function failAsUnreadable(): never {
  throw new Error(t.unreadable);
}

async function plainText(file: File, sample: string, maxCharacters: number): Promise<string> {
  // Zero bytes mean a binary format, or UTF-16, which is what they mean in a text file.
  const looksBinary = sample.includes("\0") && !/\.(txt|md)$/i.test(file.name);
  if (file.size > MAX_BYTES_PER_CHARACTER * maxCharacters) {
    throw new Error(looksBinary ? t.notText : t.tooLong(MAX_CHARACTERS));
  }
  const text = await readText(file).catch(failAsUnreadable);
  if (text === undefined || text.includes("\0")) {
    throw new Error(looksBinary ? t.notText : t.notUtf8);
  }
  return text.replace(/\r\n?/g, "\n");
}

async function pdfText(file: File, maxCharacters: number): Promise<string> {
  // The reader is a bundle of its own, which the service worker stores only once it is used.
  const readerUrl = new URL("pdf/reader.js", document.baseURI).href;
  const reader: typeof import("./pdf.js") = await import(/* @vite-ignore */ readerUrl).catch(() => {
    throw new Error(t.noReader);
  });
  const data = await file.arrayBuffer().catch(failAsUnreadable);
  try {
    return replaceRadicals(await reader.readPdfText(data, maxCharacters));
  } catch (error) {
    throw new Error(explainPdfError(error as Error), { cause: error });
  }
}

/** pdf.js names the errors that are the file's fault. Any other may be the browser's, or ours. */
function explainPdfError(error: Error): string {
  if (error.name === "PasswordException") return t.locked;
  if (error.name === "InvalidPDFException") return t.damaged;
  return t.readerFailed(error.message);
}
