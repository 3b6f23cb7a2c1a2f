// rwkv-web.js: the engine as a page sees it. Every call is carried out by Python in a worker.
import { Connection } from "./connection.js";
import { convert, planConversion } from "./convert.js";
import { EarlyDownload } from "./early-download.js";
import { RwkvError } from "./errors.js";
import { fetchOver } from "./fetch.js";
import { runtimeFileUrl } from "./location.js";
import {
  refuseUnknown,
  requireObject,
  resolveLoadOptions,
  resolveLora,
  resolveModel,
  resolveSources,
  splitHandlers,
} from "./options.js";
import type * as Api from "./rwkv-web.js";
import { tuningCalls } from "./tune.js";
import { writeTo } from "./write-to.js";

export type * from "./rwkv-web.js";
export { deleteDownloads, listDownloads } from "./downloads.js";
export { RwkvError };

const WORKER = "rwkv-web-worker.js";

export const createEngine: typeof Api.createEngine = async (options = {}) => {
  const { baseUrl, ...rest } = requireObject(options);
  const loadOptions = resolveLoadOptions(rest); // A misspelt option fails before Python starts.
  const download = new EarlyDownload(loadOptions, baseUrl);
  let engine: Api.Engine | undefined;
  try {
    engine = await startEngine({ baseUrl, signal: rest.signal, onProgress: rest.onProgress });
    await engine.load(await download.handOver());
  } catch (error) {
    void engine?.dispose();
    await download.abandon(error);
    throw error;
  }
  return engine as Api.LoadedEngine;
};

export const startEngine: typeof Api.startEngine = async (options = {}) => {
  const [{ baseUrl }, handlers] = splitHandlers(options);
  refuseUnknown(options, ["baseUrl", "onProgress", "signal"]);
  handlers.signal?.throwIfAborted();
  const connection = new Connection(runtimeFileUrl(WORKER, baseUrl));
  try {
    await connection.started(handlers);
  } catch (error) {
    void connection.dispose();
    throw error;
  }
  return engineOver(connection);
};

/** The engine's methods, each of which is a call over this connection. */
function engineOver(connection: Connection): Api.Engine {
  /** Calls Python. `named` holds the method's positional arguments, under Python's names. */
  async function call<Result>(method: string, named: object, options: object = {}) {
    const [rest, handlers] = splitHandlers(options);
    return connection.call<Result>(method, { ...rest, ...named }, handlers);
  }

  /** One of OpenAI's endpoints. `known` lists what the second argument of `create` may hold. */
  const endpoint = (method: string, known = ["signal"]) => ({
    async create(request: object, options: Api.ProgressOptions = {}) {
      refuseUnknown(requireObject(options), known);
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
    chat: { completions: endpoint("chat", ["signal", "onProgress"]) },
    completions: endpoint("completions"),
    embeddings: endpoint("embeddings"),
    fetch: fetchOver(connection),
    interruptGenerate: () => connection.interrupt(),
    inspect: async (model, options) => call("inspect", { model: resolveModel(model) }, options),
    forecast: (options) => call("forecast", {}, options),
    planConversion: (model, options) => planConversion(connection, model, options),
    convert: (model, destination, options) => convert(connection, model, destination, options),
    load: async (options = {}) => call("load", {}, resolveLoadOptions(requireObject(options))),
    unload: () => call("unload", {}),
    setLora: async (lora, options) => call("setLora", { lora: resolveLora(lora) }, options),
    setState: async (state, options) =>
      call("setState", { state: resolveSources(state), layout: options?.layout }, options),
    loadState: async (source, options) =>
      call("loadState", { source: resolveSources(source), layout: options?.layout }, options),
    async loadLora(lora, options) {
      if (Array.isArray(lora)) return call("loadLora", { source: resolveLora(lora) }, options);
      const adapter = requireObject(lora as Api.Lora);
      return call("loadLora", { ...adapter, source: resolveSources(adapter.source) }, options);
    },
    unloadLora: (lora) => call("unloadLora", { lora }),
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
