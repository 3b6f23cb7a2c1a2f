import { expect, test } from "vitest";
import { chatOf } from "../../../tests/support/chats.js";
import {
  type Chat,
  childrenByParent,
  mergeMessages,
  newMessage,
  pathTo,
  preferredLeaf,
  selectLeaf,
  titleFrom,
} from "./tree.js";

/** q1 has the replies a1 and a2. Under a1, q2 has the replies b1 and b2. */
const branching = chatOf("q1", "q1>a1", "a1>q2", "q2>b1", "q2>b2", "q1>a2");

const idsTo = (chat: Chat, leaf: string | null) => pathTo(chat, leaf).map(({ id }) => id);
const select = (chat: Chat, leaf: string) => ({ ...chat, ...selectLeaf(chat, leaf) });

test("a title is one line, cut between characters", () => {
  expect(titleFrom("  Two\n lines ")).toBe("Two lines");
  expect(titleFrom("😀".repeat(60))).toBe("😀".repeat(60));
  expect(titleFrom("😀".repeat(61))).toBe("😀".repeat(60) + "…");
});

test("a path runs from the first message to the given one", () => {
  expect(idsTo(branching, "b1")).toEqual(["q1", "a1", "q2", "b1"]);
  expect(idsTo(branching, "a2")).toEqual(["q1", "a2"]);
  expect(idsTo(branching, null)).toEqual([]);
});

test("a message's versions are its siblings, oldest first", () => {
  const replies = childrenByParent(branching).get("q1")!;
  expect(replies.map(({ id }) => id)).toEqual(["a1", "a2"]);
});

test("a version that was never selected opens on its newest branch", () => {
  expect(preferredLeaf(branching, "a1")).toBe("b2");
});

test("each version keeps the choices that were made under it", () => {
  const awayFromB1 = select(select(branching, "b1"), "a2");
  expect(preferredLeaf(awayFromB1, "a1")).toBe("b1");
});

test("a remembered branch is followed to the messages that it has gained", () => {
  const grown = { ...chatOf("q1", "q1>a1", "q1>a2", "a1>q2", "q2>b1"), leaf: "a2", left: ["a1"] };
  expect(preferredLeaf(grown, "a1")).toBe("b1");
});

test("a message sorts after its parent even if the clock has been set back", () => {
  const question = { ...newMessage("user", "Hi"), created: Date.now() + 60_000 };
  const reply = newMessage("assistant", "", question);
  expect(mergeMessages([reply], [question])).toEqual([question, reply]);
});

test("merging replaces a message by its id", () => {
  const longer = { ...branching.messages[1]!, content: "longer" };
  expect(mergeMessages(branching.messages, [longer])).toEqual(branching.messages.with(1, longer));
});
