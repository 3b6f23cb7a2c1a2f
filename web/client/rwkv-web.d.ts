// The public interface of rwkv-web.js. This file ships beside it as its type declarations.

/** Starts Python in a worker and loads a model: the starter model, unless `model` is given. */
export function createEngine(options?: StartOptions & LoadOptions): Promise<LoadedEngine>;

/** Starts Python in a worker without a model. Files can be inspected, and loaded later. */
export function startEngine(options?: StartOptions): Promise<Engine>;

/** The files that engines, or the chat page, have downloaded on this origin. It needs no engine. */
export function listDownloads(options?: Pick<StartOptions, "baseUrl">): Promise<KeptFile[]>;

/** Deletes the download of `source`, or without it all downloads. Returns the deleted files. */
export function deleteDownloads(
  options?: Pick<StartOptions, "baseUrl"> & { source?: string | URL },
): Promise<KeptFile[]>;

export interface KeptFile {
  /** Its URL or its catalogue name. */
  source: string;
  name: string;
  /** As stored so far. */
  bytes: number;
  complete: boolean;
}

/** Every failure, except an abort, which rejects with the signal's reason as `fetch` does. */
export class RwkvError extends Error {
  constructor(code: ErrorCode, message: string, fields?: ErrorFields);
  readonly code: ErrorCode;
  /** The cause, if it is a common one. */
  readonly reason: ErrorReason | null;
  /** The facts that go with `reason`. */
  readonly details: Readonly<Record<string, string | number>>;
  /** `message` in pieces, for an application that has its own names for the options. */
  readonly parts: readonly MessagePart[];
}

export type ErrorFields = Partial<Pick<RwkvError, "reason" | "details" | "parts">>;

/** A piece of a message: text, or the name of an option. */
export type MessagePart = string | { option: string };

/** The common causes of errors, each with the `details` that come with it. */
export type ErrorReason =
  | "not-found" // file
  | "unreadable" // file
  | "cut-off" // file
  | "damaged" // file
  | "web-page" // file
  | "lfs-pointer" // file
  | "unknown-format" // file
  | "not-rwkv" // file, seen (some of its tensors' names)
  | "missing-tensor" // file, tensor
  | "missing-file" // file, missing (the name of another file that it needs, such as a shard)
  | "not-utf8" // file
  | "layout-needed" // file (which does not show whether its matrices are transposed)
  | "wrong-model" // file (an adapter or a state for another model; left out if it was no file)
  | "vocabulary-needed" // rows (of the model's embedding)
  | "vocabulary-mismatch" // tokens (in the vocabulary), rows (of the model's embedding)
  | "bad-row" // file (of training data), place ("line" or "row"), number, key (if one is at fault)
  | "no-examples" // file
  | "out-of-range" // option, value, and minimum or maximum or both
  | "unsupported" // option
  | "too-long" // size, limit, unit ("characters", "tokens" or "bytes")
  | "too-large" // needed, limit (both in bytes)
  | "exists" // file
  | "network" // host
  | "gated" // file
  | "rate-limited" // seconds
  | "server" // status
  | "wrong-size" // file
  | "wrong-hash" // file
  | "storage-full"
  | "storage-refused";

export type ErrorCode =
  | "file" // A file cannot be fetched or read, or is of another kind than the call needs.
  | "is-adapter" // The file given as a model is a LoRA adapter.
  | "is-state" // The file given as a model is a tuned state.
  | "option" // An argument has the wrong type, is out of range or is not supported.
  | "lora-alpha" // An adapter, or a model with unmerged pairs, lacks its alpha. Ask, and try again.
  | "device" // The back end is unavailable or has failed.
  | "known-answer" // The GPU computes a kernel wrongly. The `cpu` back end still works.
  | "device-lost" // The GPU went away. Loading again recovers.
  | "out-of-memory"
  | "no-model" // The call needs a model and none is loaded.
  | "runtime" // Python could not start, or has crashed. Make a new engine.
  | "disposed"
  | "internal" // A fault in rwkv-web. The console has the details.
  | "error";

/** A URL, which may be relative to the page, or a `File` or `Blob`. */
export type Source = string | URL | Blob;
/** One file, or several that belong together: shards, `config.json`. */
export type Sources = Source | readonly Source[] | FileList;
export type Quant = "none" | "int8" | "nf4" | "sf4";

export interface Progress {
  /** `python` counts the bytes of the runtime. The next three belong to loading a model. */
  stage:
    | "python"
    | "download"
    | "weights"
    | "kernels"
    | "benchmark"
    | "write"
    | "verify"
    | "evaluate"
    | "prompt";
  done: number;
  total: number;
}

export interface CallOptions {
  signal?: AbortSignal;
}

export interface ProgressOptions extends CallOptions {
  onProgress?: (progress: Progress) => void;
}

export interface StartOptions extends ProgressOptions {
  /** The folder that `rwkv-web build` wrote. By default, the one that holds `rwkv-web.js`. */
  baseUrl?: string | URL;
  /** Use one copy of the model for all of this site's tabs that load it with the same options. */
  shared?: boolean;
  /**
   * Called when the tab that held the shared model has gone. Calls wait meanwhile. `done` resolves
   * once this tab has the model again, and rejects with the code `no-model` if it cannot. The
   * error's `cause` is then that of the load.
   */
  onFailover?: (done: Promise<void>) => void;
}

export interface Lora {
  source: Sources;
  /** The trainer's `lora_alpha`. By default, that of peft's `adapter_config.json`. */
  alpha?: number;
  /** Scales all that the adapter does: 1 (the default) is as trained, and 0 is off. */
  strength?: number;
  /** Blends as web-rwkv does: a preset whose factor is `alpha`, or a list in place of `alpha`. */
  blend?: BlendPreset | readonly BlendPattern[];
}

/** What `loadLora` gives, and a request takes as `lora`. It lasts as long as the loaded model. */
export interface LoadedLora {
  id: string;
  name: string;
  /** As given, or from its config. */
  alpha: number | null;
  strength: number;
  rank: number;
  /** How many of the model's tensors it changes. */
  tensors: number;
  /** The memory that it takes. The back end holds a copy while requests use it. */
  bytes: number;
  /** The chat format that it was tuned in, if its file says. */
  defaults: TemplateOptions;
  warnings: string[];
  /** The warnings again, each in pieces like an error's `parts`. */
  warningParts: MessagePart[][];
}

export interface LoraOptions {
  /** One from `loadLora`, to apply to this call alone. */
  lora?: LoadedLora;
}

export type BlendPreset = "full" | "nominal" | "matrices";
/** A (regular expression, factor) pair, or a preset. Of a list, the last match wins. */
export type BlendPattern =
  | readonly [string, number]
  | { preset: BlendPreset; factor: number }
  | { preset: "layer_nominal" | "layer_matrices"; layer: number; factor: number };

export type ConvertFormat =
  "st" | "st-0.6.8" | "pth" | "safetensors" | "fla" | "peft" | "rwkv7c" | "gguf" | "saved";
export type ConvertType = "f32" | "f16" | "bf16" | "q8_0" | "q4_0";

/** `quant` is for the format `saved`. Progress comes as `write`, then `verify`, in bytes. */
export interface ConvertOptions extends Omit<
  LoadOptions,
  "model" | "backend" | "runAhead" | "cache" | "modelId"
> {
  /** The format. By default, the one that the extension of `name` stands for, or `st`. */
  to?: ConvertFormat;
  /** The name of the main file. The names of any others follow from it. */
  name?: string;
  dtype?: ConvertType;
  /** Adds rows of zeros to a head that is shorter than the embedding. */
  padHead?: boolean;
  /** With `rwkv7c`, writes its tokenizer file too. */
  writeTokenizer?: boolean;
}

export interface Conversion {
  to: ConvertFormat;
  /** In a plan, `bytes` leaves out the file's header. */
  files: { name: string; bytes: number }[];
  tensors: { name: string; shape: number[]; dtype: string }[];
  warnings: string[];
  /** The warnings again, each in pieces like an error's `parts`. */
  warningParts: MessagePart[][];
}

/** A `FileSystemFileHandle`, or whatever else can be written and then read back. */
export interface WritableFile {
  createWritable(): Promise<WritableStream<Uint8Array<ArrayBuffer>>>;
  getFile(): Promise<Blob>;
}

/** A stream cannot be read back to check it. Several files need a function of their names. */
export type Destination =
  | WritableFile
  | WritableStream<Uint8Array<ArrayBuffer>>
  | ((name: string) => Promise<WritableFile | WritableStream<Uint8Array<ArrayBuffer>>>);

export interface LoraInfo {
  name: string;
  /** As given, or from its config. */
  alpha: number | null;
  strength: number;
  blend: BlendPreset | [string, number][] | null;
  /** How many of the model's tensors it changes. */
  tensors: number;
  /** Its tensors that no pattern reaches, and the trainer's counters. */
  skipped: string[];
  method: "LoRA" | "PiSSA" | "DiSHA" | "MiSS";
}

export interface LoadOptions extends ProgressOptions {
  model?: Sources;
  /** `auto` takes a hardware GPU, or else the CPU. `webgpu` also takes one emulated in software. */
  backend?: "auto" | "webgpu" | "cpu";
  /** For the whole model, for each layer in order, or by layer number. */
  quant?: Quant | readonly Quant[] | Readonly<Record<number, Quant>>;
  lora?: readonly Lora[];
  /** For a model whose own file holds LoRA pairs that were never merged. */
  loraAlpha?: number;
  /** A tuned-state file. */
  state?: Source;
  /** `"world"`, `"bytes"` or a vocabulary file. By default it is chosen from the model. */
  tokenizer?: Source;
  /** The file's layout, where its tensors do not show it. */
  layout?: string;
  /** `false` turns off speculative decoding on the GPU. The text is the same. */
  runAhead?: boolean;
  /** With `false`, files from a server are not cached, and no cached copy is used. */
  cache?: boolean;
  /**
   * With `shared`, tabs compare this in place of `model`, so that a `File` need not be hashed.
   * Give equal ids only to equal files.
   */
  modelId?: string;
}

export type CheckOptions = CallOptions &
  Pick<LoadOptions, "model" | "lora" | "loraAlpha" | "state" | "tokenizer" | "layout">;

export interface EngineInfo {
  name: string;
  version: string;
  layers: number;
  width: number;
  vocab: number;
  outputs: number;
  backend: "webgpu" | "cpu";
  /** The GPU, or the CPU's kernels. */
  device: string;
  weightBytes: number;
  tokenizer: string | null;
  /** The chat options that apply unless a request sets them, and the checkpoint's own notes. */
  defaults: ChatOptions & Record<string, unknown>;
  quant: Quant | Quant[];
  /** Identifies the weights, adapters and quantisation that a stored state belongs to. */
  fingerprint: string;
  lora: LoraInfo[];
  /** The file that the initial state came from, or `null` if that state is blank. */
  state: string | null;
  /** What the user should know of this load, such as tensors that it left out. */
  warnings: string[];
  /** The warnings again, each in pieces like an error's `parts`. */
  warningParts: MessagePart[][];
}

export interface FileInfo {
  name: string;
  container: string;
  dialect: string;
  version: string;
  layers: number;
  width: number;
  ffn: number;
  heads: number;
  headSize: number;
  vocab: number;
  outputs: number;
  parameters: number;
  /** How many tensors have each type. */
  types: Record<string, number>;
  tokenizer: string | null;
  fileBytes: number;
  /** The bytes that the loaded weights would take. */
  memory: Record<Quant, number>;
  /** Tensors that the model does not use. */
  unknown: string[];
  /** The file holds unmerged LoRA pairs, so loading it takes `loraAlpha`. */
  needsLoraAlpha: boolean;
  /** What loading the file would warn of. */
  warnings: string[];
  /** The warnings again, each in pieces like an error's `parts`. */
  warningParts: MessagePart[][];
}

export interface LoraReport {
  /** How many tensors differ from what they were before the call. */
  changed: number;
  /** How many tensors differ from the base model's. */
  tensors: number;
  adapters: LoraInfo[];
}

export type Tokens = readonly number[] | Uint32Array | Int32Array | Uint16Array;

export interface BenchmarkOptions extends ProgressOptions, LoraOptions {
  /** By default 128, 32 and 3. */
  promptTokens?: number;
  replyTokens?: number;
  rounds?: number;
  /** Time each GPU kernel too. */
  profile?: boolean;
}

/** One kernel's work on the same matrices of every layer, in one step. */
export interface KernelTime {
  name: string;
  dispatches: number;
  seconds: number;
  timeShare: number;
  /** Weights read, and state read and written. */
  movedBytes: number;
  /** Those bytes a second, over `copyBytesPerS`. */
  bandwidthShare: number;
}

export interface Profile {
  /** The slowest first. */
  decode: KernelTime[];
  prefill: KernelTime[];
  prefillTokens: number;
  /** Whether the GPU's timestamps timed the kernels. If not, each time includes a wait. */
  timestamps: boolean;
  /** The shapes that the kernels take on this device. */
  shapes: string;
}

/** The median of the rounds, and their lowest and highest. */
export interface Figure {
  median: number;
  low: number;
  high: number;
}

export interface Measurement {
  model: string;
  backend: "webgpu" | "cpu";
  adapter: string;
  /** Whether the WebGPU device is emulated in software. */
  software: boolean;
  promptTokens: number;
  replyTokens: number;
  decodeTokensPerS: Figure;
  prefillTokensPerS: Figure;
  firstTokenS: Figure;
  loadS: number;
  weightBytes: number;
  gpuBytes: number | null;
  heapBytes: number;
  /** Weights read while decoding, beside the bytes that a plain copy reads and writes. */
  readBytesPerS: number;
  copyBytesPerS: number;
  /** On the `webgpu` back end, if it was asked for. */
  profile: Profile | null;
}

export interface Forecast {
  backend: "webgpu" | "cpu";
  adapter: string;
  /** The expected speed of a reply, for each model by its catalogue name. */
  tokensPerS: Record<string, number>;
}

export interface StateOptions extends LoraOptions {
  /** To start from, in place of the initial state: one from `loadState` or `run`. */
  state?: Uint8Array;
}

export interface LogitsOptions extends CallOptions, StateOptions {
  /** Every position's row, one after another, in place of the last one alone. */
  all?: boolean;
  /** Tokens per step. 1 runs the decode kernels. */
  chunk?: number;
}

export interface RunOptions extends CallOptions, StateOptions {
  tokens?: Tokens;
  /** Rows of `info.width` values, one after another, in place of `tokens`. */
  embeddings?: Float32Array;
  all?: boolean;
  hidden?: boolean;
}

export interface RunResult {
  logits: Float32Array;
  hidden: Float32Array | null;
  state: Uint8Array;
}

/** Of `tokens`, every one but the first is scored. Of a chat, the replies are. */
export type ExampleRow =
  | { text: string }
  | { tokens: Tokens }
  | {
      messages: readonly (ToolChatMessage & { weight?: 0 | 1; loss?: boolean })[];
      tools?: readonly Tool[];
    }
  | { conversations: readonly { from: string; value: string }[] }
  | { instruction: string; input?: string; output: string }
  | { query: string; response: string }
  | { prompt: string; completion: string }
  | PairRow;

/** A message of a pair. A reply whose `finish_reason` is "length" is scored without its stop. */
export type PairMessage = ToolChatMessage & { finish_reason?: "stop" | "length" };

/** A reply to prefer and one to avoid, after one prompt. Rows like this are learnt by DPO. */
export type PairRow =
  | {
      prompt?: string | readonly PairMessage[];
      chosen: string | readonly PairMessage[];
      rejected: string | readonly PairMessage[];
      system?: string;
      tools?: readonly Tool[];
    }
  | { prompt: Tokens; chosen: Tokens; rejected: Tokens };

/**
 * A file of JSONL, JSON or plain text; `.txt` files, which are a text each; the two files of
 * binidx, or the URL of either; or the rows themselves.
 */
export type Examples = Sources | readonly ExampleRow[];

export interface ReadingSettings extends Pick<TemplateOptions, "template" | "thinking"> {
  /** The tokens that an example is cut to. For tuning, 1,024 by default. */
  maxLength?: number;
  /** The system prompt of each chat that has none of its own. */
  system?: string;
  /** Of the page's export of chats, takes the pairs that were chosen between. `beta` implies it. */
  choices?: boolean;
}

export interface ReadingOptions extends ReadingSettings, CallOptions {
  examples: Examples;
}

export type TunedMatrix =
  | `att.${"receptance" | "key" | "value" | "gate" | "output"}`
  | `ffn.${"receptance" | "key" | "value"}`;

export interface TuneSettings extends ReadingSettings {
  method?: "state" | "lora";
  /** Of a LoRA: by default 8, twice that, and every matrix. */
  rank?: number;
  alpha?: number;
  matrices?: readonly TunedMatrix[];
  steps?: number;
  batch?: number;
  learningRate?: number;
  finalLearningRate?: number;
  /** 0 turns either off. */
  warmup?: number;
  clip?: number;
  seed?: number;
  /** The validation set: a share of `examples`, `true` for a default share, or other examples. */
  heldOut?: number | boolean | Examples;
  heldOutEvery?: number;
  /** For pairs: how closely DPO holds the model to the one that the run started from. */
  beta?: number;
  /** For pairs: the replies that must stay likely. By default, the model's own to a few prompts. */
  ordinary?: Examples;
  /** For pairs: how far the loss on those may rise. There is no default with a `learningRate`. */
  ordinaryLimit?: number;
}

export interface TuneOptions extends TuneSettings, ReadingOptions, StartingOptions {
  onStep?: (step: TuneStep) => unknown;
  /** Ends the run early, with its result so far. `signal` rejects instead. */
  stop?: AbortSignal;
  /** Is given what `resume` takes, every `saveEvery` seconds (30 by default) and at the end. */
  onSave?: (saved: Uint8Array) => unknown;
  saveEvery?: number;
  resume?: Uint8Array;
}

export interface TuneStep {
  /** Done so far, and in all. */
  step: number;
  steps: number;
  /** The mean for a scored token, or for a pair, before this step's update. */
  loss: number;
  /** The held-out loss after the update, if it was measured at this step. */
  heldOutLoss: number | null;
  /** For pairs: the measurements so far. */
  preference: PreferenceReport | null;
  learningRate: number;
  gradientNorm: number;
  tokens: number;
  seconds: number;
  secondsLeft: number;
}

/** How a model ranks the two replies of some pairs. In each share, a tie counts as half. */
export interface PairShares {
  /** The share whose margin is positive: the chosen reply has gained on the rejected one. */
  leading: number;
  /** The share whose chosen reply is the likelier one outright. */
  likelier: number;
}

export interface PreferenceMeasurement {
  /** The steps done. The first measurement is of the model as it was, at 0. */
  step: number;
  /** Both are `null` if no pair is held out. */
  heldOutLoss: number | null;
  heldOut: PairShares | null;
  /** The mean for a token of the ordinary replies. */
  ordinaryLoss: number;
  /** That of the model's own replies among them, if there are any. */
  ownReplyLoss: number | null;
}

export interface PreferenceReport {
  beta: number;
  /** How many are trained on, and how many are held out. */
  pairs: number;
  heldOutPairs: number;
  /** Whether the held-out pairs are too few for their shares to mean anything. */
  tooFew: boolean;
  measurements: PreferenceMeasurement[];
  /** Of the model as it was, and of the result so far. `null` if that is yet to be measured. */
  before: PreferenceMeasurement | null;
  after: PreferenceMeasurement | null;
}

/** What a run has to tell its user, each with the `details` that come with it. */
export type AdviceReason =
  | "not-finite" // step (the last that was finite), kept (the result's step)
  | "loss-rose"
  | "flat-gradients"
  | "too-few-pairs" // prompts (that are held out), needed
  | "ordinary-limit" // kept (the result's step)
  | "ordinary-rose" // before, after
  | "examples-changed"; // step (from which a saved run went on)

export interface Advice {
  reason: AdviceReason;
  details: Readonly<Record<string, string | number>>;
  message: string;
  messageParts: MessagePart[];
}

export interface TuneRun {
  method: "state" | "lora";
  /** What `state` or `lora` takes. */
  file: File;
  /** The number of steps that was planned. */
  steps: number;
  losses: number[];
  heldOutLosses: [step: number, loss: number][];
  /** The step that `file` is from. 0 if none beat the start: the file then changes nothing. */
  bestStep: number;
  stopped: "signal" | "not-finite" | null;
  /** What to change, after a loss that was not finite or that only rose. */
  message: string | null;
  /** The same, in pieces like an error's `parts`. */
  messageParts: MessagePart[] | null;
  /** That message and any other remark on the run, with fields. */
  advice: Advice[];
  /** `null` unless the examples are pairs. */
  preference: PreferenceReport | null;
  rank: number | null;
  alpha: number | null;
  /** How many examples were over the length limit. */
  cut: number;
  warnings: string[];
  /** The warnings again, each in pieces like an error's `parts`. */
  warningParts: MessagePart[][];
  /** For `resume`. */
  saved: Uint8Array;
}

export interface TuneEstimate {
  steps: number;
  batch: number;
  examples: number;
  heldOut: number;
  /** Read in all the steps. */
  tokens: number;
  parameters: number;
  /** With the weights, and beyond the loaded model. */
  memoryBytes: number;
  extraBytes: number;
  stepSeconds: number;
  seconds: number;
  warnings: string[];
  /** The warnings again, each in pieces like an error's `parts`. */
  warningParts: MessagePart[][];
}

export interface ShownPart {
  text: string;
  scored: boolean;
}

export interface Preview {
  examples: number;
  /** How many of the examples are pairs, which is all or none, and how many are chats. */
  pairs: number;
  chats: number;
  /** The system prompt of all the chats, or "". `null` if they differ, or if there is no chat. */
  system: string | null;
  tokens: number;
  scored: number;
  longest: number;
  cut: number;
  skipped: number;
  warnings: string[];
  /** The warnings again, each in pieces like an error's `parts`. */
  warningParts: MessagePart[][];
  shown: {
    place: string;
    tokens: number;
    cut: boolean;
    /** Of a pair, its prompt. */
    parts: ShownPart[];
    /** What follows the prompt of a pair. `null` for any other example. */
    chosen: ShownPart[] | null;
    rejected: ShownPart[] | null;
  }[];
}

export interface StartingOptions extends LoraOptions {
  /** In place of the initial state: one from `loadState` or `run`, or a tuned-state file. */
  state?: Uint8Array | Source;
}

export interface EvaluateOptions extends ReadingOptions, StartingOptions, ProgressOptions {
  /** A model to compare with, or this one without its `quant`. */
  against?: "unquantised" | Sources;
}

export interface Losses {
  /** The mean for a scored token, in nats. */
  loss: number;
  perplexity: number;
  bitsPerByte: number | null;
}

export interface Evaluation extends Losses {
  /** How many were scored. */
  tokens: number;
  examples: number;
  cut: number;
  skipped: number;
  warnings: string[];
  /** The warnings again, each in pieces like an error's `parts`. */
  warningParts: MessagePart[][];
  /** The other model's own losses, KL(other ‖ this), and how often the likeliest token agrees. */
  against: (Losses & { kl: number; agreement: number }) | null;
  /** For pairs. The figures above are then those of the chosen replies. */
  pairs: { likelier: number; rejectedLoss: number } | null;
}

export interface SamplingOptions {
  /** Accepted for OpenAI's clients' sake. The loaded model answers. */
  model?: string;
  user?: string;
  max_tokens?: number | null;
  max_completion_tokens?: number | null;
  temperature?: number | null;
  top_p?: number | null;
  top_k?: number | null;
  min_p?: number | null;
  presence_penalty?: number | null;
  frequency_penalty?: number | null;
  repetition_penalty?: number | null;
  penalty_decay?: number | null;
  logit_bias?: Record<string, number> | null;
  seed?: number | null;
  stop?: string | readonly string[] | null;
  n?: number | null;
  stream?: boolean | null;
  stream_options?: { include_usage?: boolean } | null;
  response_format?: ResponseFormat | null;
  /** Forbids white space outside the strings of JSON and of calls. */
  compact_json?: boolean | null;
  /** Accepted too, and without effect. */
  store?: boolean | null;
  metadata?: Record<string, string> | null;
}

export type ResponseFormat =
  | { type: "text" }
  | { type: "regex"; regex: string }
  | { type: "json_object"; schema?: string | object }
  | { type: "json_schema"; json_schema: { name?: string; schema: object; strict?: boolean } };

/** A message of text. */
export interface ChatMessage {
  role: "system" | "developer" | "user" | "assistant";
  content: string | readonly { type: "text"; text: string }[];
  /** An assistant's thoughts. They are read only in a last message, which the reply continues. */
  reasoning_content?: string;
  name?: string;
}

export interface Tool {
  type: "function";
  function: { name: string; description?: string; parameters?: object; strict?: boolean | null };
}

export interface ToolCall {
  id: string;
  type: "function";
  /** `arguments` is JSON that meets the tool's `parameters`. */
  function: { name: string; arguments: string };
}

/** The model's own message. One that makes calls has no content. */
export interface AssistantMessage<Content extends string | null = string | null> {
  role: "assistant";
  content: Content;
  reasoning_content?: string;
  tool_calls?: ToolCall[];
}

/** Any message of a history: text, a reply that may make calls, or the result of a call. */
export type ToolChatMessage =
  | ChatMessage
  | AssistantMessage
  | { role: "tool"; tool_call_id: string; content: ChatMessage["content"] };

export interface NamedTool {
  type: "function";
  function: { name: string };
}

export interface ToolOptions {
  tools?: readonly Tool[] | null;
  tool_choice?:
    | "auto"
    | "required"
    | "none"
    | NamedTool
    | {
        type: "allowed_tools";
        allowed_tools: { mode: "auto" | "required"; tools: readonly NamedTool[] };
      }
    | null;
  parallel_tool_calls?: boolean | null;
}

export interface TemplateOptions {
  template?: "chat" | "world" | "instruction" | "flower" | null;
  thinking?: "off" | "quick" | "full" | null;
  /** In place of `thinking`. */
  reasoning_effort?: "none" | "minimal" | "low" | "medium" | "high" | "xhigh" | "max" | null;
}

export interface ChatOptions extends SamplingOptions, TemplateOptions {
  logprobs?: boolean | null;
  top_logprobs?: number | null;
}

/** To offer tools, add `ToolOptions`. */
export interface ChatRequest extends ChatOptions, StateOptions {
  messages: readonly ToolChatMessage[];
}

export interface CompletionRequest extends SamplingOptions, StateOptions {
  prompt: string | readonly number[] | readonly (string | readonly number[])[];
  /** The text begins with the prompt. With `logprobs`, the prompt's first token has `null`. */
  echo?: boolean | null;
  logprobs?: number | null;
}

/** `abort` follows `interruptGenerate`. */
export type FinishReason = "stop" | "length" | "abort";

export interface Usage {
  prompt_tokens: number;
  completion_tokens: number;
  total_tokens: number;
  prompt_tokens_details: { cached_tokens: number };
  /** Timings, under WebLLM's names. */
  extra: {
    e2e_latency_s: number;
    time_to_first_token_s: number;
    prefill_tokens_per_s: number;
    decode_tokens_per_s: number;
  };
}

export interface TokenLogprob {
  token: string;
  bytes: number[] | null;
  logprob: number;
}

export interface ChatLogprobs {
  content: (TokenLogprob & { top_logprobs: TokenLogprob[] })[];
}

export interface CompletionLogprobs {
  tokens: string[];
  token_logprobs: number[];
  top_logprobs: Record<string, number>[];
  text_offset: number[];
}

export interface Reply<Kind, Choice> {
  id: string;
  object: Kind;
  created: number;
  model: string;
  choices: (Choice & { index: number })[];
  /** What a schema with `strict: false` asked for, and was not enforced. */
  warnings?: string[];
}

/** Only where tools were offered can the content be `null`. */
export interface ChatCompletion<Content extends string | null = string> extends Reply<
  "chat.completion",
  {
    message: AssistantMessage<Content>;
    finish_reason: null extends Content ? FinishReason | "tool_calls" : FinishReason;
    logprobs: ChatLogprobs | null;
  }
> {
  usage: Usage;
}

export interface ChatCompletionChunk<Content extends string | null = string> extends Reply<
  "chat.completion.chunk",
  {
    delta: {
      role?: "assistant";
      content?: string;
      reasoning_content?: string;
      tool_calls?: ToolCallDelta[];
    };
    finish_reason: ChatCompletion<Content>["choices"][number]["finish_reason"] | null;
    logprobs?: ChatLogprobs | null;
  }
> {
  usage?: Usage | null;
}

/** A call's first piece has its id and name. Its arguments follow in parts. */
export interface ToolCallDelta {
  index: number;
  id?: string;
  type?: "function";
  function: { name?: string; arguments?: string };
}

export interface Completion extends Reply<
  "text_completion",
  { text: string; finish_reason: FinishReason; logprobs: CompletionLogprobs | null }
> {
  usage: Usage;
}

export interface CompletionChunk extends Reply<
  "text_completion",
  { text: string; finish_reason: FinishReason | null; logprobs?: CompletionLogprobs | null }
> {
  usage?: Usage | null;
}

export interface EmbeddingRequest extends LoraOptions {
  input: string | readonly string[] | readonly number[] | readonly (readonly number[])[];
  model?: string;
  encoding_format?: "float";
  dimensions?: number;
}

export interface EmbeddingReply {
  object: "list";
  model: string;
  data: { object: "embedding"; index: number; embedding: number[] }[];
  usage: { prompt_tokens: number; total_tokens: number };
}

export interface ReplyStream<Chunk> extends AsyncIterable<Chunk> {
  /** Aborting it stops the reply, and ends the loop without an error. */
  readonly controller: AbortController;
}

/** With `stream: true` the reply comes in chunks. Leaving the loop early stops generation. */
export interface Completions<Request, Whole, Chunk, Options = CallOptions> {
  create(request: Request & { stream: true }, options?: Options): Promise<ReplyStream<Chunk>>;
  create(request: Request & { stream?: false | null }, options?: Options): Promise<Whole>;
  create(request: Request, options?: Options): Promise<Whole | ReplyStream<Chunk>>;
}

type ChatCompletions<Tools, Content extends string | null> = Completions<
  ChatRequest & Tools,
  ChatCompletion<Content>,
  ChatCompletionChunk<Content>,
  ProgressOptions
>;

/**
 * Calls may overlap. One that changes the model (`load`, `unload`, `setLora`, `setState`) waits
 * for the calls made before it, and the calls made after it wait for it.
 */
export interface Engine {
  /** The loaded model, or `null`. */
  readonly info: EngineInfo | null;
  readonly chat: {
    completions: ChatCompletions<{ tools?: null }, string> &
      ChatCompletions<ToolOptions, string | null>;
  };
  readonly completions: Completions<CompletionRequest, Completion, CompletionChunk>;
  readonly embeddings: {
    create(request: EmbeddingRequest, options?: CallOptions): Promise<EmbeddingReply>;
  };
  /** Answers OpenAI's routes inside the page, for another client's `fetch` option. */
  readonly fetch: (input: RequestInfo | URL, init?: RequestInit) => Promise<Response>;

  /** Ends every reply in progress with the finish reason `abort`. Does nothing when idle. */
  interruptGenerate(): void;

  /** Describes a checkpoint from its headers, without loading it. */
  inspect(model: Sources, options?: CallOptions & { layout?: string }): Promise<FileInfo>;
  /** Rejects an adapter, a state or a vocabulary that is damaged or does not fit. Nothing is loaded. */
  check(options?: CheckOptions): Promise<void>;
  /** Estimates each catalogue model's speed on this device. It fetches nothing, and needs no model. */
  forecast(options?: CallOptions & Pick<LoadOptions, "backend">): Promise<Forecast>;
  /** What `convert` would write, from the headers alone. It rejects what `convert` would refuse. */
  planConversion(model: Sources, options?: ConvertOptions): Promise<Conversion>;
  /** Writes a model, an adapter or a state in another format. The loaded model is not involved. */
  convert(model: Sources, destination: Destination, options?: ConvertOptions): Promise<Conversion>;
  /** Replaces the model. If that fails or is aborted, the previous model stays. */
  load(options?: LoadOptions): Promise<EngineInfo>;
  /** Frees the model's memory, for example before loading one that would not fit beside it. */
  unload(): Promise<void>;
  /** Replaces the set of adapters. An empty list restores the base model. */
  setLora(lora: readonly Lora[], options?: ProgressOptions): Promise<LoraReport>;
  /** Starts every sequence from a tuned state, or with `null` from the model's own. */
  setState(state: Source | null, options?: CallOptions & { layout?: string }): Promise<void>;
  /** Reads a tuned state, one from `run` or, with `null`, the model's own, for a request's `state`. */
  loadState(
    source: Source | null,
    options?: CallOptions & { layout?: string },
  ): Promise<Uint8Array>;
  /** Reads an adapter, or several as one, for a request's `lora`. The model is unchanged. */
  loadLora(lora: Lora | readonly Lora[], options?: ProgressOptions): Promise<LoadedLora>;
  /** Frees one. Requests that have begun with it finish first, and later ones are refused. */
  unloadLora(lora: LoadedLora): Promise<void>;
  /** Writes the merged, quantised model. Closes the stream, or aborts it on failure. */
  save(sink: WritableStream<Uint8Array<ArrayBuffer>>, options?: ProgressOptions): Promise<void>;

  tokenize(text: string): Promise<number[]>;
  detokenize(tokens: Tokens): Promise<string>;
  logits(tokens: Tokens, options?: LogitsOptions): Promise<Float32Array>;
  run(options: RunOptions): Promise<RunResult>;

  /** The cached state that lets this chat go on without being read again, if there is one. */
  exportChatState(
    messages: readonly ToolChatMessage[],
    options?: TemplateOptions & ToolOptions & StateOptions & CallOptions,
  ): Promise<Uint8Array | null>;
  /** Resolves to `false` if another model made the state, or the cache is too small for it. */
  importChatState(data: Uint8Array, options?: StateOptions): Promise<boolean>;

  /** Trains a state or a LoRA. The model stays as it is, and answers other calls meanwhile. */
  tune(options: TuneOptions): Promise<TuneRun>;
  /** The time and memory that `tune` would take, from a timed step. */
  estimateTuning(options: TuneOptions): Promise<TuneEstimate>;
  /** Checks examples as `tune` would, and shows `count` of them as the model reads them. */
  previewExamples(
    options: ReadingOptions & StartingOptions & { first?: number; count?: number },
  ): Promise<Preview>;
  evaluate(options: EvaluateOptions): Promise<Evaluation>;

  /** Times the loaded model on this device. */
  benchmark(options?: BenchmarkOptions): Promise<Measurement>;
  /**
   * The GPU, its limits and the result of its self-test, for a bug report. With `shared`, the field
   * of that name says whether this tab is the model's `"leader"` or a `"follower"`.
   */
  diagnostics(): Promise<Record<string, unknown>>;
  /** Ends the worker. Calls in progress, and all later ones, fail with the code `disposed`. */
  dispose(): Promise<void>;
}

/** An engine that was made with a model. Its `info` is `null` only after `unload`. */
export interface LoadedEngine extends Engine {
  readonly info: EngineInfo;
}
