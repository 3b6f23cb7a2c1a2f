// From a branch of a chat to a request, and the stored states that save reading it again.
import type { ChatMessage, Engine, EngineInfo } from "rwkv-web";
import { setupKey } from "../session/setup.js";
import { loaded, requestState } from "../session/state.js";
import { chatFormat } from "../options/reply-options.js";
import type { StateKey } from "./store/database.js";
import { deleteState, readState, writeState } from "./store/states.js";
import { type Attachment, type Chat, type Message, pathTo } from "./tree.js";

/** The state that the engine gave out last. It still holds that one, so it needs no importing. */
let held: { model: EngineInfo; key: string } | undefined;

/** A place where a state may be stored: after this many of the request's messages. */
interface Place {
  key: StateKey;
  length: number;
}

/** A turn of their own, so that the state after them outlasts an edit of the question. */
export function documentTurn(documents: readonly Attachment[]) {
  const content = documents.map(({ name, text }) => `${name}:\n${text}`).join("\n");
  return [
    { role: "user", content },
    { role: "assistant", content: "OK." },
  ] as const;
}

export class Prompt {
  readonly messages: ChatMessage[] = [];
  readonly options = { ...chatFormat.value, state: requestState.value };
  /** Latest first: after each question, and after the documents before one. */
  readonly #places: Place[] = [];
  /** The places of the last question. */
  #due: Place[] = [];
  readonly #engine: Engine;
  readonly #model: EngineInfo;

  constructor(engine: Engine, model: EngineInfo, chat: Chat, reply: Message) {
    [this.#engine, this.#model] = [engine, model];
    const { messages } = this;
    const mark = setupKey(loaded.value!.setup);
    const note = (id: string) => {
      const place = (mark: string): Place => ({
        key: [chat.id, id, mark],
        length: messages.length,
      });
      this.#due.push(place(mark));
      // The first release stored its states under the fingerprint's first part.
      this.#places.unshift(place(mark), place(model.fingerprint.split("-")[0]!));
    };
    if (chat.system.trim()) messages.push({ role: "system", content: chat.system });
    // Earlier thoughts are left out, as they were in training. The one being continued is not.
    for (const { id, role, content, documents } of pathTo(chat, reply.parent)) {
      if (role === "user") this.#due = [];
      if (documents?.length) {
        const [given, received] = documentTurn(documents);
        messages.push(given);
        note(documents[0]!.id);
        messages.push(received);
      }
      if (content) messages.push({ role, content });
      if (role === "user") note(id);
    }
    if (reply.content || reply.thought) {
      const { role, content, thought } = reply;
      messages.push({ role, content, reasoning_content: thought });
    }
  }

  /** Never fails: without a state, the engine reads the text. */
  async restoreState(): Promise<void> {
    for (const { key } of this.#places) {
      if (held?.model === this.#model && held.key === String(key)) return;
      const data = await readState(key).catch(() => undefined);
      if (!data) continue;
      try {
        if (await this.#engine.importChatState(data, { state: this.options.state })) return;
      } catch {
        await deleteState(key).catch(() => undefined);
      }
    }
  }

  /** Call once the prompt has been read. Never fails either. */
  async storeState(): Promise<void> {
    try {
      for (const { key, length } of this.#due) {
        const data = await this.#engine.exportChatState(
          this.messages.slice(0, length),
          this.options,
        );
        if (!data) continue;
        held = { model: this.#model, key: String(key) };
        await writeState(key, data);
      }
    } catch {
      // Storage is full or refused, which saving the text reports.
    }
  }
}
