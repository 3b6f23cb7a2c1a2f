import { expect, test } from "vitest";
import { kindOf } from "./kinds.js";
import { sortFiles } from "./sorting.js";

const GGUF = "GGUF\x03\0\0\0";
const VOCABULARY = "1 'a' 1\n2 'b' 1\n";
const MESSAGES = '[{"role": "user", "content": "Hi"}]';
const ROW = `{"messages": ${MESSAGES}}`;
const EXPORT = '{\n  "format": "rwkv-web-chats",\n  "version": 1,\n  "chats": []\n}\n';
const SORTED_EXPORT = `{"chats":["${"x".repeat(9000)}"],"format":"rwkv-web-chats","version":1}`;

test.each([
  ["vocab-week1.txt", "1 apple\n2 pear\n", "other"],
  ["vocabulary.json", '{"apple": "苹果"}', "other"],
  ["tokens.txt", VOCABULARY, "vocabulary"],
  ["Tokenizer.JSON", "{ cut off", "vocabulary"],
  ["model.PTH", "<html>Sign in</html>", "weights"],
  ["pytorch_model.bin", "version https://git-lfs.github.com/spec/v1", "weights"],
  ["download", GGUF, "weights"],
  ["rwkv.bin", GGUF, "weights"],
  ["notes.txt", "GGUF is a format.", "other"],
  ["Point.st", "Object subclass: #Point", "other"],
  ["letter.docx", "PK\x03\x04\0", "other"],
  ["chats.json.txt", EXPORT, "chats"],
  ["cut-off.json", EXPORT.slice(0, -9), "chats"],
  ["sorted.json", SORTED_EXPORT, "chats"],
  ["bare.json", MESSAGES, "chats"],
  ["saved", `{"format": "rwkv-web-chat", "version": 1, "messages": ${MESSAGES}}`, "chats"],
  ["rows.jsonl", `${ROW}\n${ROW}\n`, "other"],
  ["rows.json", `[${ROW}]`, "other"],
  ["staff.json", '[{"name": "Ada", "role": "user"}]', "other"],
  ["about.md", `An export starts so: ${EXPORT}`, "other"],
  ["quoted.json", JSON.stringify({ text: EXPORT }), "other"],
  ["pirate (1)", '{"format":"rwkv-web-assistant"}', "assistant"],
])("%s is told by its content", async (name, text, kind) => {
  expect(await kindOf(new File([text], name))).toBe(kind);
});

test.each([
  [EXPORT, "chats"],
  [MESSAGES, "chats"],
  [VOCABULARY, "vocabulary"],
])("a byte-order mark, UTF-16 and line ends do not change a kind", async (text, kind) => {
  const saved = `\ufeff${text.replaceAll("\n", "\r\n")}`;
  const utf16 = () => Buffer.from(saved, "utf16le");
  for (const bytes of [Buffer.from(saved), utf16(), utf16().swap16()]) {
    expect(await kindOf(new File([bytes], "file"))).toBe(kind);
  }
});

async function sorted(contents: Record<string, string>, folder?: string) {
  const files = Object.entries(contents).map(([name, text]) => new File([text], name));
  const groups = Map.groupBy(await sortFiles({ files, folder }), ([, kind]) => kind);
  return Object.fromEntries(
    [...groups].map(([kind, entries]) => [kind, entries.map(([file]) => file.name)]),
  );
}

test("a model keeps its side files, and no others", async () => {
  const model = { "a.bin": GGUF, "a.bin.extra": "", "x.index.json": "{}", "v.txt": VOCABULARY };
  const others = { "notes.md": "Notes", "chats.json": EXPORT, ".DS_Store": "" };
  expect(await sorted({ ...others, ...model })).toEqual({
    weights: Object.keys(model),
    other: ["notes.md"],
    chats: ["chats.json"],
  });
});

test("a model's folder holds no documents", async () => {
  const files = { "README.md": "# RWKV", "a.gguf": GGUF };
  expect(await sorted(files, "rwkv")).toEqual({ weights: Object.keys(files) });
  const selected = { ...files, "config.json": "{}" };
  expect(await sorted(selected)).toEqual({ weights: Object.keys(selected) });
});

test("binidx is a dataset, whatever its name and its first tokens", async () => {
  const files = { "model.bin": GGUF, "MODEL.IDX": "MMIDIDX\0\0" };
  expect(await sorted(files)).toEqual({ other: Object.keys(files) });
});
