import { expect, test } from "vitest";
import { chatOf, choiceOf, withMessage } from "../../../../tests/support/chats.js";
import { toJson, toMarkdown } from "./formats.js";
import { containsChat, fromJson } from "./parser.js";

const notes = { id: "d", name: "notes.txt", text: "Oolong", tokens: 6 };
let chat = { ...chatOf("q1", "q1>a1", "q1>a2"), system: "Be brief." };
chat = withMessage(chat, "q1", { documents: [notes] });
chat = withMessage(chat, "a2", { thought: "One\nTwo", ending: "length", model: "base.st" });

const parse = (data: unknown) => fromJson(JSON.stringify(data));
const exportOf = (...messages: unknown[]) => {
  return { format: "rwkv-web-chats", version: 1, chats: [{ messages }] };
};
const question = { id: "a", parent: null, role: "user", content: "Hi" };

test("an export comes back with its branches and the choices among them, but not its site", () => {
  const chosen = { ...chat, leaf: "a1", left: ["a2"], assistant: "pirate" };
  expect(fromJson(toJson([{ ...chosen, site: "/private/" }]))).toEqual([chosen]);
});

test("Markdown holds the selected branch", () => {
  expect(toMarkdown(chat)).toBe(
    "# Title\n\n## System prompt\n\nBe brief.\n\n## You\n\n*notes.txt*\n\nq1\n\n" +
      "## Assistant\n\n> One\n> Two\n\na2\n",
  );
});

const OPENAI_MESSAGES = [
  { role: "developer", content: "Be brief." },
  { role: "user", content: ["Name ", "a knot"].map((text) => ({ type: "text", text })) },
  { role: "assistant", content: "The bowline.", reasoning_content: "Hmm." },
];

test.each([[OPENAI_MESSAGES], [{ messages: OPENAI_MESSAGES }]])("OpenAI's shape %#", (data) => {
  expect(parse(data)).toMatchObject([
    {
      title: "Name a knot",
      system: "Be brief.",
      leaf: "1",
      messages: [
        { parent: null, role: "user", content: "Name a knot" },
        { parent: "0", role: "assistant", content: "The bowline.", thought: "Hmm." },
      ],
    },
  ]);
});

test("messages keep the file's order, whatever their dates", () => {
  const reply = { id: "b", parent: "a", role: "assistant", content: "", created: 5 };
  const [imported] = parse(exportOf({ ...question, created: 900 }, reply));
  expect(imported!.messages.map(({ created }) => created)).toEqual([900, 901]);
});

test("an id that could not stand in an address is replaced", () => {
  const [imported] = fromJson(toJson([{ ...chat, id: "../x" }]));
  expect(imported!.id).toMatch(/^[0-9a-f]{20}$/);
});

test("a file that is cut off says so", () => {
  expect(() => fromJson(toJson([chat]).slice(0, -20))).toThrow("not valid JSON, or it is cut off");
});

test.each([
  [null, "It holds no chats"],
  [[], "It holds no chats"],
  [{ ...exportOf(), version: 3 }, "Its version is not the number 1 or 2"],
  [exportOf({ ...question, parent: "a" }), "Message 1 of"],
  [exportOf(question, question), "Message 2 of"],
  [exportOf({ ...question, role: "User" }), "Message 1 of"],
  [exportOf({ ...question, ending: "Stop" }), "Message 1 of"],
  [exportOf({ ...question, documents: [{ name: "a.txt" }] }), "Message 1 of"],
  [[...OPENAI_MESSAGES, { role: "user", content: 3 }], "Message 4 of"],
  [[OPENAI_MESSAGES[0], { role: "user", content: [{ type: "image_url" }] }], "Message 2 of"],
])("bad file %# is refused: %j", (data, message) => {
  expect(() => parse(data)).toThrow(message);
});

test("a chat contains its own copy and an earlier version of itself", () => {
  expect(containsChat(chat, { ...chat, id: "copy", updated: 9 })).toBe(true);
  expect(containsChat(chat, { ...chat, messages: chat.messages.slice(0, 2) })).toBe(true);
});

test.each([
  { ...chat, system: "Be kind." },
  withMessage(chat, "a1", { content: "other" }),
  withMessage(chat, "a2", { thought: "other" }),
  withMessage(chat, "q1", { documents: [{ ...notes, text: "other" }] }),
  withMessage(chat, "q1", { documents: [{ ...notes, name: "other.txt" }] }),
  withMessage(chat, "q1", { documents: undefined }),
])("a chat that says something else is another chat %#", (other) => {
  expect(containsChat(chat, other)).toBe(false);
});

const choice = choiceOf("group", "a1", "a2");
const judged = { ...withMessage(chat, "a1", { group: "group", system: "" }), choices: [choice] };

test("only an export with choices has the version that earlier pages refuse", () => {
  expect(JSON.parse(toJson([chat])).version).toBe(1);
  expect(JSON.parse(toJson([chat, judged])).version).toBe(2);
  expect(fromJson(toJson([judged]))).toEqual([judged]);
});

test("a chat contains another only if it has that one's choices", () => {
  const leftOut = { ...choice, rejected: [{ ...choice.rejected[0]!, leftOut: true }] };
  expect(containsChat(judged, fromJson(toJson([judged]))[0]!)).toBe(true);
  expect(containsChat(judged, chat)).toBe(true);
  expect(containsChat(chat, judged)).toBe(false);
  expect(containsChat(judged, { ...chat, choices: [choiceOf("group", "a2", "a1")] })).toBe(false);
  expect(containsChat(judged, { ...chat, choices: [leftOut] })).toBe(false);
});

test.each([
  choice,
  null,
  { ...choice, id: "other", kind: "Pick" },
  { ...choice, id: "other", system: undefined },
  { ...choice, id: "other", rejected: [{ id: "a2", content: "a2", leftOut: "true" }] },
  choiceOf("other", "missing", "a2"),
  choiceOf("other", "a1", "q1"),
])("bad choice %# is refused", (second) => {
  const chats = [{ ...chat, choices: [choice, second] }];
  expect(() => parse({ ...exportOf(), chats })).toThrow("Choice 2 of");
});
