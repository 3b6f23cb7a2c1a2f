// Conversions. Python plans, writes and checks; the files themselves stay with the page.
import type { Connection } from "./connection.js";
import { RwkvError } from "./errors.js";
import { refuseUnknown, resolveLoadOptions, split } from "./options.js";
import type * as Api from "./rwkv-web.js";

/** Has Python write one file to a stream, and gives its answer. */
type WriteTo = (sink: WritableStream<Uint8Array<ArrayBuffer>>, options: object) => Promise<unknown>;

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

export async function planConversion(
  connection: Connection,
  model: Api.Sources,
  options: Api.ConvertOptions = {},
): Promise<Api.Conversion> {
  const [request, handlers] = requestOf(model, options);
  return connection.call("convert", { step: "plan", request }, handlers);
}

export async function convert(
  connection: Connection,
  writeTo: WriteTo,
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

  const receipts: { size: number }[] = [];
  const written: Blob[] = [];
  for (const [index, { name }] of plan.files.entries()) {
    const target = typeof destination === "function" ? await destination(name) : destination;
    const sink = isHandle(target) ? await target.createWritable() : target;
    const receipt = await writeTo(sink, { step: "write", request, index, ...handlers });
    receipts.push(receipt as { size: number });
    if (isHandle(target)) written.push(await target.getFile());
  }
  if (written.length === receipts.length) {
    const check = { step: "check", request, files: written, receipts };
    await connection.call("convert", check, handlers);
  }
  const files = plan.files.map(({ name }, index) => ({ name, bytes: receipts[index]!.size }));
  return { ...plan, files };
}

function isHandle(target: unknown): target is Api.WritableFile {
  return typeof (target as Partial<Api.WritableFile> | null)?.createWritable === "function";
}

/** Under the names that Python gives them. */
function requestOf(model: Api.Sources, options: Api.ConvertOptions) {
  const [{ to, name, dtype, loraAlpha, padHead, writeTokenizer, ...rest }, handlers] =
    split(options);
  refuseUnknown(options, OPTIONS);
  const request = {
    ...resolveLoadOptions({ ...rest, model }),
    ...{ to, name, dtype, pad_head: padHead, write_tokenizer: writeTokenizer },
    lora_alpha: loraAlpha,
  };
  return [request, handlers] as const;
}
