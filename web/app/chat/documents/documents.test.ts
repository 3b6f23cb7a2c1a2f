import { expect, test } from "vitest";
import { attach, attachmentsOf } from "./attachments.js";
import { extractText } from "./file-text.js";
import { replaceRadicals } from "./radicals.js";

const textOf = (name: string, data: BlobPart) => extractText(new File([data], name), 100);

test.each([
  ["Notes.TXT", Buffer.from("\ufeff你好\r\nthere\r\n")],
  ["notes.md", Buffer.from("你好\rthere")],
  ["notes.csv", Buffer.from("\ufeff你好\r\nthere", "utf16le")],
])("%s gives the text of a clean file", async (name, data) => {
  expect(await textOf(name, data)).toBe("你好\nthere");
});

test.each([
  ["gbk.txt", Buffer.from("c4e3bac3", "hex"), "not UTF-8"],
  ["unmarked.txt", Buffer.from("Hello", "utf16le"), "not UTF-8"],
  ["a.docx", "PK\x03\x04\0\0", "neither plain text nor a PDF"],
  ["large.docx", "PK\x03\x04".padEnd(500, "\0"), "neither plain text nor a PDF"],
  ["blank.md", " \r\n", "It is empty"],
  ["long.txt", "a".repeat(101), "characters in all"],
  ["huge.txt", "a".repeat(500), "characters in all"],
])("%s is refused with its cause", async (name, data, cause) => {
  await expect(textOf(name, data)).rejects.toThrow(cause);
});

test("two files with one text are both attached, and the same file only once", async () => {
  const files = ["a.txt", "b.txt", "a.txt"].map((name) => new File(["Same"], name));
  await attach("chat", files);
  expect(attachmentsOf("chat").map(({ name }) => name)).toEqual(["a.txt", "b.txt"]);
});

test("a PDF's radicals become characters, and its punctuation stays", () => {
  const radicals = "\u2f00个\u2f08的\u2f42章，\u2ed3\u2ed4\u2ecb\u2ea0\u2ec4（①ｘ²）";
  expect(replaceRadicals(radicals)).toBe("一个人的文章，长门车民西（①ｘ²）");
});

test.each(["用户", "这个用户", "這個用戶", "神戸の時間です"])("%s keeps its own door", (text) => {
  expect(replaceRadicals(text.replace(/[户戶戸]/, "\u2f3e"))).toBe(text);
});
