// rwkv-web.js: the engine as a page sees it. Every call is carried out by Python in a worker.
import type { Connection } from "./connection.js";
import { convert, planConversion } from "./convert.js";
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
import { SharedConnection } from "./shared/shared-connection.js";
import { tuningCalls } from "./tune.js";
import { WorkerConnection } from "./worker-connection.js";
import { writeTo } from "./write-to.js";

export type * from "./rwkv-web.js";
export { deleteDownloads, listDownloads } from "./downloads.js";
export { RwkvError };

const WORKER = "rwkv-web-worker.js";

export const createEngine: typeof Api.createEngine = async (options = {}) => {
  const { baseUrl, shared, onFailover, ...rest } = requireObject(options);
  const loadOptions = resolveLoadOptions(rest); // A misspelt option fails before Python starts.
  const [, handlers] = splitHandlers(rest);
  handlers.signal?.throwIfAborted();
  const workerUrl = runtimeFileUrl(WORKER, baseUrl);
  let connection: Connection | undefined;
  try {
    if (await canShare({ shared, onFailover })) {
      connection = new SharedConnection(workerUrl, onFailover);
      await connection.call("load", splitHandlers(loadOptions)[0], handlers);
    } else {
      const worker = new WorkerConnection(workerUrl);
      connection = worker;
      await worker.load(loadOptions);
    }
  } catch (error) {
    void connection?.dispose();
    throw error;
  }
  return engineOver(connection) as Api.LoadedEngine;
};

export const startEngine: typeof Api.startEngine = async (options = {}) => {
  const [{ baseUrl, shared, onFailover }, handlers] = splitHandlers(options);
  refuseUnknown(options, ["baseUrl", "shared", "onFailover", "onProgress", "signal"]);
  handlers.signal?.throwIfAborted();
  const workerUrl = runtimeFileUrl(WORKER, baseUrl);
  const isShared = await canShare({ shared, onFailover });
  const connection = isShared
    ? new SharedConnection(workerUrl, onFailover)
    : new WorkerConnection(workerUrl);
  try {
    await connection.started(handlers);
  } catch (error) {
    void connection.dispose();
    throw error;
  }
  return engineOver(connection);
};

/** Sharing needs Web Locks, which browsers refuse on plain HTTP and where storage is blocked. */
async function canShare({ shared, onFailover }: Api.StartOptions): Promise<boolean> {
  if (onFailover != null && typeof onFailover !== "function") {
    throw new RwkvError("option", "onFailover must be a function.");
  }
  if (shared == null || shared === false) return false;
  if (shared !== true) throw new RwkvError("option", "shared must be true or false.");
  return (await navigator.locks?.query().catch(() => undefined)) !== undefined;
}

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
    check: async (options = {}) => call("check", {}, resolveLoadOptions(requireObject(options))),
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
