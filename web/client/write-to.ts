// Calls whose result is a file, which Python sends back a piece at a time.
import type { Connection } from "./connection.js";
import { RwkvError } from "./errors.js";
import { splitHandlers } from "./options.js";

/** Makes a call that writes a file. The stream stays here, since Safari cannot transfer one. */
export async function writeTo<Result>(
  sink: WritableStream<Uint8Array<ArrayBuffer>>,
  connection: Connection,
  method: string,
  options: object,
): Promise<Result> {
  // Its class is not checked, since it may be a subclass, such as FileSystemWritableFileStream.
  if (typeof (sink as Partial<typeof sink> | null)?.getWriter !== "function" || sink.locked) {
    throw new RwkvError("option", "The file's destination must be an unlocked WritableStream.");
  }
  const [rest, handlers] = splitHandlers(options);
  const writer = sink.getWriter();
  try {
    const write = (bytes: Uint8Array<ArrayBuffer>) => writer.write(bytes);
    const result = await connection.call<Result>(method, rest, { ...handlers, write });
    await writer.close();
    return result;
  } catch (error) {
    await writer.abort(error).catch(() => undefined);
    throw error;
  } finally {
    writer.releaseLock();
  }
}
