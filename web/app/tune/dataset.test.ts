import { expect, test } from "vitest";
import type { Chat, Message } from "../chat/tree.js";
import { readRecords, revisionOf, type Run, writeRecords } from "./database.js";
import { datasetOfFiles, examplesOf, rowOfChat, shortName } from "./dataset.js";

function chatOf(...turns: Partial<Message>[]): Chat {
  const messages = turns.map((turn, index): Message => ({
    id: String(index),
    parent: index > 0 ? String(index - 1) : null,
    role: index % 2 === 0 ? "user" : "assistant",
    content: `Turn ${index}`,
    created: index,
    ...turn,
  }));
  return { id: "chat", title: "", system: "", updated: 0, leaf: messages.at(-1)!.id, messages };
}

test("a chat's row has its thoughts, and does not teach a reply that was cut short", () => {
  const chat = chatOf({}, { ending: "length" }, {}, { ending: "stop", thought: "Hm." }, {});
  expect(rowOfChat(chat)?.messages).toEqual([
    { role: "user", content: "Turn 0" },
    { role: "assistant", content: "Turn 1", weight: 0 },
    { role: "user", content: "Turn 2" },
    { role: "assistant", content: "Turn 3", reasoning_content: "Hm." },
  ]);
  expect(rowOfChat(chatOf({}))).toBeUndefined();
});

test("a folder stays a list of files, even with only one in it", async () => {
  const story = new File(["Once."], "story.txt");
  expect(examplesOf(await datasetOfFiles([story]))).toBeInstanceOf(File);
  const folder = await datasetOfFiles([story], "tales");
  expect(examplesOf(folder)).toHaveLength(1);
  expect(shortName(folder)).toBe("tales");
});

test("a tab cannot write over a revision of the run that it has not seen", async () => {
  const stopped = { id: "run", losses: [3, 2], advice: [] } as unknown as Run;
  const finished = { ...stopped, losses: [3, 2, 1] };
  await writeRecords({ run: finished });
  for (const seen of [stopped, { ...finished, id: "older" }, undefined]) {
    expect(await writeRecords({ run: stopped }, revisionOf(seen))).toBe(false);
  }
  expect((await readRecords()).run).toEqual(finished);
  expect(await writeRecords({ run: undefined }, revisionOf(finished))).toBe(true);
  expect((await readRecords()).run).toBeUndefined();
});
