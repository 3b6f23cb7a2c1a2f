import { expect, test } from "vitest";
import { chatOf, withMessage } from "../../../tests/support/chats.js";
import { causeOfSameness } from "./sameness.js";
import type { Message } from "./tree.js";

/** The cause for a group with these two answers, which follows the earlier versions a1 and a2. */
function causeFor(answers: string[], settings: object, ending: Message["ending"] = "stop") {
  let chat = chatOf("q", "q>a1", "q>a2", "q>a3", "q>a4");
  chat = withMessage(chat, "a3", { group: "g", content: answers[0], ending });
  chat = withMessage(chat, "a4", { group: "g", content: answers[1], ending });
  return causeOfSameness(chat, chat.messages[3]!, { sampling: {}, isStarter: false, ...settings });
}

test.each([
  [["Yes", "Yes"], { sampling: { temperature: 0 } }, "greedy"],
  [["Yes", "Yes"], { sampling: { temperature: 1, top_k: 1 } }, "greedy"],
  [["Yes", "Yes"], { sampling: { temperature: 1, top_p: 0.3 } }, "certain"],
  [["Yes", "Yes"], { sampling: { temperature: 1 }, isStarter: true }, "starter"],
  [["Yes", "Yes"], { sampling: { temperature: 0 }, isStarter: true }, "greedy"],
  [["a1", "a2"], { seed: 0 }, "seed"],
  [["a1", "a2"], {}, undefined],
  [["a1", "No"], { seed: 0 }, undefined],
  [["", ""], { sampling: { temperature: 0 } }, undefined],
])("%j with %j: %s", (answers, settings, cause) => {
  expect(causeFor(answers, settings)).toBe(cause);
});

test("replies that were stopped may yet have differed", () => {
  expect(causeFor(["Yes", "Yes"], {}, "abort")).toBeUndefined();
});
