// Conversions. Python plans them, makes the bytes and checks them; the page writes the files.
import type { Connection } from "./connection.js";
import { RwkvError } from "./errors.js";
import { classNameOf, refuseUnknown, resolveLoadOptions, splitHandlers } from "./options.js";
import type * as Api from "./rwkv-web.js";
import { writeTo } from "./write-to.js";

/** Python's record of a file that it has written. The "check" step compares the file with it. */
interface Receipt {
  size: number;
}

const OPTIONS = [
  "to",
  "name",
  "dtype",
  "quant",
  "lora",
  "loraAlpha",
  "state",
  "tokenizer",
  "layout",
  "padHead",
  "writeTokenizer",
  "onProgress",
  "signal",
] satisfies (keyof Api.ConvertOptions)[];

/** `engine.planConversion` */
export async function planConversion(
  connection: Connection,
  model: Api.Sources,
  options: Api.ConvertOptions = {},
): Promise<Api.Conversion> {
  const [request, handlers] = requestOf(model, options);
  return connection.call("convert", { step: "plan", request }, handlers);
}

/** `engine.convert`: plans, writes each file, and then checks those that can be read back. */
export async function convert(
  connection: Connection,
  model: Api.Sources,
  destination: Api.Destination,
  options: Api.ConvertOptions = {},
): Promise<Api.Conversion> {
  const [request, handlers] = requestOf(model, options);
  const plan = await planConversion(connection, model, options);
  if (typeof destination !== "function" && plan.files.length > 1) {
    const names = plan.files.map(({ name }) => name).join(", ");
    throw new RwkvError(
      "option",
      `This conversion writes several files (${names}). Give a function from name to destination.`,
    );
  }

  const receipts: Receipt[] = [];
  const written: Blob[] = [];
  for (const [index, { name }] of plan.files.entries()) {
    const target = typeof destination === "function" ? await destination(name) : destination;
    await refuseToOverwriteInput(target, request);
    const sink = isHandle(target) ? await target.createWritable() : target;
    const step = { step: "write", request, index, ...handlers };
    receipts.push(await writeTo<Receipt>(sink, connection, "convert", step));
    if (isHandle(target)) written.push(await target.getFile());
  }
  const canReadAllBack = written.length === receipts.length;
  if (canReadAllBack) {
    const check = { step: "check", request, files: written, receipts };
    await connection.call("convert", check, handlers);
  }
  const files = plan.files.map(({ name }, index) => ({ name, bytes: receipts[index]!.size }));
  return { ...plan, files };
}

/** Throws if the target is one of the files that the conversion reads, which it would replace. */
async function refuseToOverwriteInput(target: unknown, request: Api.LoadOptions): Promise<void> {
  if (classNameOf(target) !== "FileSystemFileHandle") return;
  const output = await (target as FileSystemFileHandle).getFile();
  const adapters = (request.lora ?? []).map(({ source }) => source);
  const inputs = [request.model, request.state, request.tokenizer, ...adapters].flat();
  // A File does not tell which handle it came from, so these three stand for its identity.
  const isOutput = (input: File) =>
    input.name === output.name &&
    input.size === output.size &&
    input.lastModified === output.lastModified;
  if (inputs.some((input) => classNameOf(input) === "File" && isOutput(input as File))) {
    const message = `${output.name} is an input of this conversion. Choose another destination.`;
    throw new RwkvError("option", message);
  }
}

function isHandle(target: unknown): target is Api.WritableFile {
  return typeof (target as Partial<Api.WritableFile> | null)?.createWritable === "function";
}

/** The request for Python, under the names that it uses, and the handlers that stay here. */
function requestOf(model: Api.Sources, options: Api.ConvertOptions) {
  const [{ to, name, dtype, loraAlpha, padHead, writeTokenizer, ...rest }, handlers] =
    splitHandlers(options);
  refuseUnknown(options, OPTIONS);
  const request = {
    ...resolveLoadOptions({ ...rest, model }),
    to,
    name,
    dtype,
    pad_head: padHead,
    write_tokenizer: writeTokenizer,
    lora_alpha: loraAlpha,
  };
  return [request, handlers] as const;
}
