// The site's pdf/reader.js, which extracts a PDF's text with pdf.js. Its worker and character maps
// lie beside it.
import {
  getDocument,
  GlobalWorkerOptions,
  type PDFPageProxy,
} from "pdfjs-dist/legacy/build/pdf.mjs";

type TextContent = Awaited<ReturnType<PDFPageProxy["getTextContent"]>>;

GlobalWorkerOptions.workerSrc = new URL("worker.js", import.meta.url).href;

/** The text of a PDF's pages. It stops after the page that takes it past `maxCharacters`. */
export async function readPdfText(data: ArrayBuffer, maxCharacters: number): Promise<string> {
  const cMapUrl = new URL("cmaps/", import.meta.url).href; // Chinese fonts often need them.
  const task = getDocument({ data, cMapUrl, isEvalSupported: false, verbosity: 0 });
  try {
    const pdf = await task.promise;
    let text = "";
    for (let number = 1; number <= pdf.numPages && text.length <= maxCharacters; number++) {
      const page = await pdf.getPage(number);
      text += `${await readPageText(page)}\n`;
      page.cleanup();
    }
    return text;
  } finally {
    await task.destroy();
  }
}

/** `getTextContent` would not do: it uses `for await` on a ReadableStream, which Safari lacks. */
async function readPageText(page: PDFPageProxy): Promise<string> {
  const stream: ReadableStream<TextContent> = page.streamTextContent();
  const reader = stream.getReader();
  let text = "";
  while (true) {
    const { done, value } = await reader.read();
    if (done) return text;
    for (const item of value.items) {
      if ("str" in item) text += item.hasEOL ? `${item.str}\n` : item.str;
    }
  }
}
