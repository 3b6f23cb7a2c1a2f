import { expect, test } from "vitest";
import { chatOf, choiceOf } from "../../../tests/support/chats.js";
import { addChats, removeChat, updateChat } from "../chat/store/chats.js";
import { pairRows } from "./pairs.js";

test("the rows follow a correction that is continued, and a chat that is deleted", async () => {
  const choice = choiceOf("b", "b", "a");
  await addChats([{ ...chatOf("q", "q>a", "q>b"), choices: [choice] }]);
  const before = pairRows.value;
  expect(before[0]!.chosen[0]).toMatchObject({ content: "b", finish_reason: "length" });

  await updateChat("chat", { title: "Renamed" });
  expect(pairRows.value).toBe(before);

  const chosen = { id: "b", content: "b, and the rest", ending: "stop" } as const;
  await updateChat("chat", { choices: [{ ...choice, made: 2, chosen }] });
  expect(pairRows.value[0]!.chosen[0]).toMatchObject({
    content: "b, and the rest",
    finish_reason: "stop",
  });

  await removeChat("chat");
  expect(pairRows.value).toEqual([]);
});
