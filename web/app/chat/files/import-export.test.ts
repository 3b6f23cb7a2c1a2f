import { beforeEach, expect, test, vi } from "vitest";
import { chatOf, withMessage } from "../../../../tests/support/chats.js";
import { notify } from "../../ui/toasts.js";
import { chats, removeChat } from "../store/chats.js";
import * as database from "../store/database.js";
import type { Chat } from "../tree.js";
import { toJson } from "./formats.js";
import { importChatFiles } from "./import-export.js";

vi.mock("../../ui/toasts.js", () => ({ notify: vi.fn(() => () => undefined) }));

const chat = chatOf("q1", "q1>a1");
const importChats = (...all: Chat[]) => importChatFiles([new File([toJson(all)], "chats.json")]);
const lastNotice = () => vi.mocked(notify).mock.lastCall![0];

beforeEach(async () => {
  vi.restoreAllMocks();
  for (const id of chats.value.keys()) await removeChat(id);
});

test("the notice comes only when every chat is stored", async () => {
  const many = Array.from({ length: 30 }, (_, n) => ({ ...chat, id: `c${n}`, title: `${n}` }));
  await importChats(...many);
  expect(lastNotice()).toBe("Imported 30 chats.");
  expect(await database.readChats()).toHaveLength(30);
});

test("chats that could not be stored are not called imported", async () => {
  const full = Object.assign(new Error(), { name: "QuotaExceededError" });
  vi.spyOn(database, "writeChat").mockRejectedValue(full);
  await importChats(chat);
  expect(lastNotice()).toContain("could not be stored");
  expect(chats.value.size).toBe(1);
});

test("a changed chat becomes a copy, once", async () => {
  const changed = withMessage(chat, "a1", { content: "changed" });
  await importChats(chat);
  await importChats(changed);
  await importChats(chat, changed);
  expect(lastNotice()).toContain("no chat that is not already here");
  const replies = [...chats.value.values()].map(({ messages }) => messages[1]!.content);
  expect(replies).toEqual(["a1", "changed"]);
});

test("two chats with one id in a file are both kept", async () => {
  await importChats(chat, { ...chat, title: "Other" });
  expect(await database.readChats()).toHaveLength(2);
});

test.each([
  ["UTF-8 with a mark and CRLF", Buffer.from(`\ufeff\n${toJson([chat])}`.replace(/\n/g, "\r\n"))],
  ["UTF-16", Buffer.from(`\ufeff${toJson([chat])}`, "utf16le")],
  ["big-endian UTF-16", Buffer.from(`\ufeff${toJson([chat])}`, "utf16le").swap16()],
])("a file saved as %s gives the same chat", async (_, bytes) => {
  await importChatFiles([new File([bytes], "CHATS.JSON")]);
  expect(chats.value.get("chat")).toMatchObject(chat);
});

test("a file in GBK is refused by name", async () => {
  await importChatFiles([new File([Buffer.from("5b22c4e3bac3225d", "hex")], "gbk.json")]);
  expect(lastNotice()).toMatch(/^Nothing was imported from gbk.json. Its encoding is not UTF-8/);
});
