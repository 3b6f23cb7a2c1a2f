// `engine.fetch`: carries a request to `py/rwkv_web/routes/`, and its reply back.
import type { Connection } from "./connection.js";
import type { Engine } from "./rwkv-web.js";

/** A `fetch` that is answered by the engine, and never by the network. */
export function fetchOver(connection: Connection): Engine["fetch"] {
  return async (input, init) => {
    const request = new Request(input, init);
    const { method, url } = request;
    // A Request's own signal stops following the caller's once the Request is collected.
    const given = init?.signal ?? (input instanceof Request ? input.signal : undefined);
    const cancelled = new AbortController();
    const signal = given ? AbortSignal.any([cancelled.signal, given]) : cancelled.signal;
    const body = new Uint8Array(await request.arrayBuffer());
    const path = decodePath(new URL(url).pathname);
    const reply = await connection.call<AsyncIterable<unknown>>(
      "fetch",
      { method, path, body },
      { signal },
    );
    // The status and headers come first, and then the body as texts.
    const parts = reply[Symbol.asyncIterator]();
    const head = (await parts.next()).value as ResponseInit;
    const encoder = new TextEncoder();
    const stream = new ReadableStream<Uint8Array>(
      {
        async pull(controller) {
          const { done, value } = await parts.next();
          if (done) controller.close();
          else controller.enqueue(encoder.encode(value as string));
        },
        cancel: () => cancelled.abort(),
      },
      { highWaterMark: 0 },
    );
    return new Response(stream, head);
  };
}

/** A path with a broken escape is left as it is, and gets its 404 from the routes. */
function decodePath(path: string): string {
  try {
    return decodeURIComponent(path);
  } catch {
    return path;
  }
}
