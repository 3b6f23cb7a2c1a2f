// pdf/reader.js: pdf.js, for a file's text alone. It lies beside its worker and character maps.
import { getDocument, GlobalWorkerOptions } from "pdfjs-dist/legacy/build/pdf.mjs";

GlobalWorkerOptions.workerSrc = new URL("worker.js", import.meta.url).href;

/** Stops at the page that passes `most` characters. */
export async function textOf(data: ArrayBuffer, most: number): Promise<string> {
  const cMapUrl = new URL("cmaps/", import.meta.url).href; // Chinese fonts often need them.
  const task = getDocument({ data, cMapUrl, isEvalSupported: false, verbosity: 0 });
  try {
    const pdf = await task.promise;
    let text = "";
    for (let number = 1; number <= pdf.numPages && text.length <= most; number++) {
      const page = await pdf.getPage(number);
      for (const item of (await page.getTextContent()).items) {
        if ("str" in item) text += item.hasEOL ? `${item.str}\n` : item.str;
      }
      text += "\n";
      page.cleanup();
    }
    return text;
  } finally {
    await task.destroy();
  }
}
