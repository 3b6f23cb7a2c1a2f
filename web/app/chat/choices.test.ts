// Picks and corrections, from the user's actions to the pairs that Tune sees. The engine is scripted.
import type { ChatRequest } from "rwkv-web";
import { beforeEach, expect, test, vi } from "vitest";
import { navigate } from "../ui/route.js";
import { notify } from "../ui/toasts.js";
import * as actions from "./actions.js";
import { toJson } from "./files/formats.js";
import { fromJson } from "./files/parser.js";
import { isCompared, replyCount } from "./groups.js";
import { pairsOf, setLeftOut } from "./pairs.js";
import { liveReplies } from "./replies.js";
import { saveChats } from "./store/chats.js";
import { readChats } from "./store/database.js";
import type { Message } from "./tree.js";

/** A reply's text, and how it ends if not with "stop". "hang" writes on until it is stopped. */
type Scripted = string | [text: string, ending: "length" | "hang" | "fail"];

const { script, requests } = vi.hoisted(() => ({
  script: [] as Scripted[],
  requests: [] as ChatRequest[],
}));

async function* create(request: ChatRequest, { signal }: { signal: AbortSignal }) {
  requests.push(request);
  const replies = script.splice(0, request.n!).map((reply) => [reply].flat());
  for (const [index, [content, ending = "stop"]] of replies.entries()) {
    const finish_reason = ending === "stop" || ending === "length" ? ending : null;
    yield { choices: [{ index, delta: { content }, finish_reason }] };
  }
  const endings = replies.map(([, ending]) => ending);
  if (endings.includes("fail")) throw new Error("The device was lost.");
  if (endings.includes("hang")) await new Promise((_, reject) => (signal.onabort = reject));
}

vi.mock("../ui/toasts.js", () => ({ notify: vi.fn() }));
vi.mock("./prompt-cache.js", () => ({ restoreState: vi.fn(), storeStates: vi.fn() }));
vi.mock("../options/in-use.js", () => ({ inUse: { value: { assistantId: "", title: "Model" } } }));
vi.mock("../session/generation.js", async (original) => ({
  ...(await original()),
  readyEngine: async () => ({ chat: { completions: { create } } }),
}));

const chat = () => actions.currentChat.value!;
const lastShown = () => actions.shownPath(chat()).at(-1)!;
const replyWith = (text: string) => chat().messages.findLast(({ content }) => content === text)!;
const pick = (text: string) => actions.pickReply(chat().id, replyWith(text).id);
const written = () => liveReplies.value.get(chat().id)?.ended;

/** The pairs that are not left out, each as "chosen > rejected". */
function pairs(): string[] {
  const used = pairsOf(chat()).filter(({ leftOut }) => !leftOut);
  return used.map(({ chosen, rejected }) => `${chosen.content} > ${rejected.content}`);
}

/** Sends a question, and waits until the model has written all that the script gives it. */
async function ask(...replies: Scripted[]) {
  script.push(...replies);
  replyCount.value = replies.length;
  actions.send("Which?");
  if (replies.flat().includes("hang")) await vi.waitUntil(() => script.length === 0);
  else await written();
}

async function continueWith(reply: Message, rest: Scripted) {
  script.push(rest);
  await actions.continueReplies([reply.id]);
}

async function correctAndContinue(text: string, start: string, rest: Scripted) {
  script.push(rest);
  actions.correctReply(replyWith(text).id, start, true);
  await written();
}

beforeEach(() => {
  navigate("#/");
  requests.length = 0;
});

test("several replies are one request, and versions that keep their order when stored", async () => {
  await ask("A", "B", "C", "D");
  expect(requests).toMatchObject([{ n: 4, messages: [{ role: "user", content: "Which?" }] }]);
  const [stored] = await readChats(chat().id);
  expect(stored!.messages.map(({ content }) => content)).toEqual(["Which?", "A", "B", "C", "D"]);
  expect(isCompared(stored!, lastShown())).toBe(true);
});

test("a pick makes a pair with each other reply, and a later pick replaces them", async () => {
  await ask("A", "B", "C", "D");
  await pick("C");
  expect(lastShown().content).toBe("C");
  expect(isCompared(chat(), lastShown())).toBe(false);
  expect(pairs()).toEqual(["C > A", "C > B", "C > D"]);
  await pick("A");
  expect(pairs()).toEqual(["A > B", "A > C", "A > D"]);
});

test("stepping through versions and writing on are no choices", async () => {
  await ask("A", "B");
  actions.showVersion(replyWith("B").id);
  await ask("C");
  expect(requests[1]!.messages[1]).toEqual({ role: "assistant", content: "B" });
  expect(pairs()).toEqual([]);
});

test.each<[string, Scripted[], string[]]>([
  ["the same answer", ["Yes", " Yes\n", "No", "No"], ["Yes > No"]],
  ["an empty reply", ["Yes", "", " "], []],
  ["a failed reply", ["Yes", ["No", "fail"]], []],
  ["a reply that was cut short before it differed", ["Yes", ["Ye", "length"]], []],
  ["a picked reply that was cut short before it differed", [["Yes", "length"], "Yes, sir"], []],
  ["a reply that was cut short after it differed", ["Yes", ["No", "length"]], ["Yes > No"]],
  ["a reply that ends sooner", ["Yes", "Y"], ["Yes > Y"]],
])("the pairs with %s", async (_, replies, expected) => {
  await ask(...replies);
  await actions.pickReply(chat().id, lastShown().id);
  expect(pairs()).toEqual(expected);
});

test("a failure leaves the replies that had ended as they are", async () => {
  await ask("Yes", ["No", "fail"]);
  expect(chat().messages.map(({ ending }) => ending)).toEqual([undefined, "stop", "error"]);
});

test("a pick stops the replies that are still being written", async () => {
  await ask(["On and on", "hang"], "Done");
  await actions.pickReply(chat().id, chat().messages[2]!.id);
  expect(pairsOf(chat())).toMatchObject([
    { chosen: { content: "Done" }, rejected: { content: "On and on", ending: "abort" } },
  ]);
});

test("a pair stays as it was judged when the reply goes on and the system prompt changes", async () => {
  actions.setCurrentSystem("Be brief.");
  await ask(["A", "length"], "B");
  actions.setCurrentSystem("Be kind.");
  await pick("A");
  await continueWith(lastShown(), " and more");
  expect(lastShown().content).toBe("A and more");
  expect(pairsOf(chat())).toMatchObject([
    { prompt: requests[0]!.messages, chosen: { content: "A", ending: "length" } },
  ]);
  expect(requests[0]!.messages[0]).toEqual({ role: "system", content: "Be brief." });
});

test("a pair's prompt is what the model read, with the documents and the earlier turns", async () => {
  script.push("Read.");
  replyCount.value = 1;
  actions.send("Read this.", [{ id: "d", name: "notes.txt", text: "Oolong" }]);
  await written();
  await ask("A", "B");
  await pick("B");
  expect(pairsOf(chat())[0]!.prompt).toHaveLength(5);
  expect(pairsOf(chat())[0]!.prompt).toEqual(requests[1]!.messages);
});

test("a correction is a new version, and a pair with the original", async () => {
  await ask("Two");
  actions.correctReply(lastShown().id, "Four", false);
  expect(lastShown()).toMatchObject({ content: "Four", corrects: replyWith("Two").id });
  expect(pairsOf(chat())).toMatchObject([{ kind: "correction", chosen: { ending: "stop" } }]);
  expect(pairs()).toEqual(["Four > Two"]);
});

test("a correction counts with its continuation only once the model has ended that", async () => {
  await ask("It is two.");
  await correctAndContinue("It is two.", "It is four", [", and", "length"]);
  expect(requests[1]!.messages.at(-1)).toMatchObject({ role: "assistant", content: "It is four" });
  expect(pairs()).toEqual(["It is four > It is two."]);
  expect(pairsOf(chat())[0]!.chosen.ending).toBeUndefined();
  await continueWith(lastShown(), " no more.");
  expect(pairs()).toEqual(["It is four, and no more. > It is two."]);
});

test("a saved correction that is continued no longer teaches the model to end there", async () => {
  await ask("It is two.");
  actions.correctReply(lastShown().id, "It is four,", false);
  await continueWith(lastShown(), [" and and", "length"]);
  expect(pairsOf(chat())).toMatchObject([
    { chosen: { content: "It is four,", ending: undefined } },
  ]);
});

test.each([
  [" four.", ["It is four. > It is two."]],
  [" two.", []],
])("a reply that is only cut, and goes on with%s", async (rest, expected) => {
  await ask("It is two.");
  await correctAndContinue("It is two.", "It is", rest);
  await vi.waitFor(() => expect(chat().choices![0]!.chosen.ending).toBe("stop"));
  expect(pairs()).toEqual(expected);
});

test("a correction back to a rejected answer leaves out the pair that said the opposite", async () => {
  await ask("A", "B", "C");
  await pick("A");
  actions.correctReply(lastShown().id, "B", false);
  expect(pairs()).toEqual(["A > C", "B > A"]);
});

test("a pair that is left out stays so, through the same pick, storage and an export", async () => {
  await ask("A", "B", "C");
  await pick("A");
  const [first] = pairsOf(chat());
  await setLeftOut(first!, true);
  await pick("A");
  await saveChats();
  expect(pairs()).toEqual(["A > C"]);
  for (const [copy] of [await readChats(chat().id), fromJson(toJson([chat()]))]) {
    expect(pairsOf(copy!)).toEqual(pairsOf(chat()));
  }
  expect(pairsOf(chat())[0]!.id).toBe(first!.id);
  await setLeftOut(first!, false);
  expect(pairs()).toEqual(["A > B", "A > C"]);
});

test("undoing a deletion brings the pairs back", async () => {
  await ask("A", "B");
  await pick("B");
  const { id } = chat();
  actions.deleteChat(chat());
  await saveChats();
  expect(await readChats(id)).toEqual([]);
  vi.mocked(notify).mock.lastCall![1]!.action!.run();
  await saveChats();
  expect(pairsOf((await readChats(id))[0]!)).toMatchObject([{ chosen: { content: "B" } }]);
});
