// The part of the library that reads files and stores none. It is bundled into the engine's wheel,
// for Python in a Pyodide page that is not ours. `py/rwkv_web/sources/browser.py` calls it.
import { RangeReader } from "../http/range-reader.js";

export function openReader(url: string, name: string, signal: AbortSignal): Promise<RangeReader> {
  return RangeReader.open(url, name, signal);
}
