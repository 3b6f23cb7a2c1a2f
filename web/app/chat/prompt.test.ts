import { expect, test } from "vitest";
import { chatOf, withMessage } from "../../../tests/support/chats.js";
import { promptFor } from "./prompt.js";
import { type Chat, newMessage } from "./tree.js";

const chat = chatOf("q1", "q1>a1", "q1>a2", "a1>q2");

function newReplyIn(chat: Chat) {
  return newMessage("assistant", "", chat.messages.at(-1));
}

test("the prompt is the system prompt and the reply's branch, without earlier thoughts", () => {
  const thoughtful = { ...withMessage(chat, "a1", { thought: "Hmm." }), system: "Be brief." };
  expect(promptFor(thoughtful, newReplyIn(chat)).messages).toEqual([
    { role: "system", content: "Be brief." },
    { role: "user", content: "q1" },
    { role: "assistant", content: "a1" },
    { role: "user", content: "q2" },
  ]);
});

test("a blank system prompt and an empty reply are left out", () => {
  const stopped = { ...withMessage(chat, "a1", { content: "" }), system: " \n" };
  const { messages } = promptFor(stopped, newReplyIn(chat));
  expect(messages.map(({ content }) => content)).toEqual(["q1", "q2"]);
});

test("a reply that is continued keeps its thought", () => {
  const reply = { ...newReplyIn(chat), content: "So", thought: "Hmm." };
  expect(promptFor(chat, reply).messages.at(-1)).toEqual({
    role: "assistant",
    content: "So",
    reasoning_content: "Hmm.",
  });
});

test("documents are a turn of their own, with a boundary before the question", () => {
  const documents = [
    { id: "d1", name: "a.txt", text: "One" },
    { id: "d2", name: "b.txt", text: "Two" },
  ];
  const prompt = promptFor(withMessage(chat, "q2", { documents }), newReplyIn(chat));
  expect(prompt.messages.slice(2)).toEqual([
    { role: "user", content: "a.txt:\nOne\nb.txt:\nTwo" },
    { role: "assistant", content: "OK." },
    { role: "user", content: "q2" },
  ]);
  expect(prompt.boundaries).toEqual([
    { id: "q1", messageCount: 1 },
    { id: "d1", messageCount: 3 },
    { id: "q2", messageCount: 5 },
  ]);
  expect(prompt.lastBoundaries).toEqual(prompt.boundaries.slice(1));
});
