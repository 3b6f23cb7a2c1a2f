import { expect, test } from "vitest";
import { chatOf, withMessage } from "../../../tests/support/chats.js";
import { bestMatchingLeaf, chatMatches, searchWords } from "./search.js";

let chat = chatOf("q1", "q1>a1", "a1>q2", "q2>b1", "q1>a2");
chat = withMessage(chat, "q1", { content: "How do I brew 绿茶?" });
chat = withMessage(chat, "a1", { content: "Use ＣＯＯＬＥＲ water." });
chat = withMessage(chat, "q2", { documents: [{ id: "d", name: "notes.txt", text: "Oolong" }] });

test.each(["", "title", "绿茶", "cooler BREW", "oolong", "notes.txt"])("%j matches", (query) => {
  expect(chatMatches(chat, searchWords(query))).toBe(true);
});

test("every word must be there", () => {
  expect(chatMatches(chat, searchWords("brew coffee"))).toBe(false);
});

test.each([
  ["brew", "a2"],
  ["brew cooler", "b1"],
  ["oolong", "b1"],
  ["title", "a2"],
])("a search for %j shows the branch that ends in %s", (query, leaf) => {
  expect(bestMatchingLeaf(chat, searchWords(query))).toBe(leaf);
});
