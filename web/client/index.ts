// rwkv-web.js: the engine as a page sees it. Every call is carried out by Python in a worker.
import { Connection } from "./connection.js";
import { convert, planConversion } from "./convert.js";
import { RwkvError } from "./errors.js";
import { fetchOver } from "./fetch.js";
import { besideClient } from "./location.js";
import {
  refuseUnknown,
  requireObject,
  resolveLoadOptions,
  resolveLora,
  resolveModel,
  resolveSources,
  split,
} from "./options.js";
import type * as Api from "./rwkv-web.js";
import { tuningCalls } from "./tune.js";

export type * from "./rwkv-web.js";
export { deleteDownloads, listDownloads } from "./downloads.js";
export { RwkvError };

const WORKER = "rwkv-web-worker.js";

export const createEngine: typeof Api.createEngine = async (options = {}) => {
  const { baseUrl, ...rest } = requireObject(options);
  const loadOptions = resolveLoadOptions(rest); // A misspelt option fails before Python starts.
  const engine = await startEngine({ baseUrl, signal: rest.signal, onProgress: rest.onProgress });
  try {
    await engine.load(loadOptions);
  } catch (error) {
    void engine.dispose();
    throw error;
  }
  return engine as Api.LoadedEngine;
};

export const startEngine: typeof Api.startEngine = async (options = {}) => {
  const [{ baseUrl }, handlers] = split(options);
  refuseUnknown(options, ["baseUrl", "onProgress", "signal"]);
  handlers.signal?.throwIfAborted();
  const connection = new Connection(besideClient(WORKER, baseUrl));
  try {
    await connection.started(handlers);
  } catch (error) {
    void connection.dispose();
    throw error;
  }
  return engineOver(connection);
};

function engineOver(connection: Connection): Api.Engine {
  /** `named` holds the positional arguments, under the names that Python gives them. */
  async function call<Result>(method: string, named: object, options: object = {}) {
    const [rest, handlers] = split(options);
    return connection.call<Result>(method, { ...rest, ...named }, handlers);
  }

  /** One of OpenAI's endpoints: the request goes to Python, and `signal` comes beside it. */
  const endpoint = (method: string) => ({
    async create(request: object, options: Api.ProgressOptions = {}) {
      refuseUnknown(
        requireObject(options),
        method === "chat" ? ["signal", "onProgress"] : ["signal"],
      );
      const reporting = options.onProgress ? { sendProgress: true } : {};
      return call<never>(method, reporting, {
        ...requireObject(request, "The request"),
        ...options,
      });
    },
  });

  return {
    get info() {
      return connection.info;
    },
    chat: { completions: endpoint("chat") },
    completions: endpoint("completions"),
    embeddings: endpoint("embeddings"),
    fetch: fetchOver(connection),
    interruptGenerate: () => connection.interrupt(),
    inspect: async (model, options) => call("inspect", { model: resolveModel(model) }, options),
    forecast: (options) => call("forecast", {}, options),
    planConversion: (model, options) => planConversion(connection, model, options),
    convert: (...parts) =>
      convert(connection, (sink, step) => writeTo(sink, connection, "convert", step), ...parts),
    load: async (options = {}) => call("load", {}, resolveLoadOptions(requireObject(options))),
    unload: () => call("unload", {}),
    setLora: async (lora, options) => call("setLora", { lora: resolveLora(lora) }, options),
    setState: async (state, options) => call("setState", { state: resolveSources(state) }, options),
    loadState: async (source, options) =>
      call("loadState", { source: resolveSources(source) }, options),
    save: (sink, options = {}) => writeTo(sink, connection, "save", options),
    tokenize: (text) => call("tokenize", { text }),
    detokenize: (tokens) => call("detokenize", { tokens }),
    logits: (tokens, options) => call("logits", { tokens }, options),
    run: (options) => call("run", {}, options),
    exportChatState: (messages, options) => call("exportChatState", { messages }, options),
    importChatState: (data, options) => call("importChatState", { data }, options),
    ...tuningCalls(connection),
    benchmark: (options) => call("benchmark", {}, options),
    diagnostics: () => call("diagnostics", {}),
    dispose: () => connection.dispose(),
  };
}

/** Makes a call that writes a file. The stream stays here, since Safari cannot transfer one. */
async function writeTo<Result>(
  sink: WritableStream<Uint8Array<ArrayBuffer>>,
  connection: Connection,
  method: string,
  options: object,
): Promise<Result> {
  // By its method, since the kind may be a subclass's: a file's stream, for one.
  if (typeof (sink as Partial<typeof sink> | null)?.getWriter !== "function" || sink.locked) {
    throw new RwkvError("option", "The file's destination must be an unlocked WritableStream.");
  }
  const [rest, handlers] = split(options);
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
