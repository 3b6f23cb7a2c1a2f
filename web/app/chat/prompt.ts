// From a branch of a chat to a request, and the stored states that save reading it again.
import type { ChatMessage, Engine, EngineInfo } from "rwkv-web";
import { modelDefaults, template, thinking } from "../settings/options.js";
import type { StateKey } from "./store/database.js";
import { deleteState, readState, writeState } from "./store/states.js";
import { type Chat, type Message, pathTo } from "./tree.js";

/** The state that the engine gave out last. It still holds that one, so it needs no importing. */
let held: { model: EngineInfo; key: string } | undefined;

export class Prompt {
  readonly messages: ChatMessage[];
  readonly format = {
    template: template.value ?? modelDefaults.value.template,
    thinking: thinking.value ?? modelDefaults.value.thinking,
  };
  /** Where a state may be stored, latest first: before this reply and before each earlier one. */
  readonly #keys: StateKey[];
  readonly #engine: Engine;
  readonly #model: EngineInfo;

  constructor(engine: Engine, model: EngineInfo, chat: Chat, reply: Message) {
    const history = pathTo(chat, reply.parent).filter((message) => message.content);
    // Earlier thoughts are left out, as they were in training. The one being continued is not.
    this.messages = history.map(({ role, content }) => ({ role, content }));
    if (chat.system.trim()) this.messages.unshift({ role: "system", content: chat.system });
    if (reply.content || reply.thought) {
      const { role, content, thought } = reply;
      this.messages.push({ role, content, reasoning_content: thought });
    }
    // The first release stored its states under the fingerprint's first part.
    const marks = [model.fingerprint.split("-")[0]!, model.fingerprint];
    this.#keys = [...history, reply]
      .flatMap(({ role, parent }) => (role === "assistant" && parent ? [parent] : []))
      .flatMap((parent) => marks.map((mark): StateKey => [chat.id, parent, mark]))
      .reverse();
    this.#engine = engine;
    this.#model = model;
  }

  /** Never fails: without a state, the engine reads the text. */
  async restoreState(): Promise<void> {
    for (const key of this.#keys) {
      if (held?.model === this.#model && held.key === String(key)) return;
      const data = await readState(key).catch(() => undefined);
      if (!data) continue;
      try {
        await this.#engine.importChatState(data);
        return;
      } catch {
        await deleteState(key).catch(() => undefined);
      }
    }
  }

  /** Call once the prompt has been read. Never fails either. */
  async storeState(): Promise<void> {
    try {
      const [key] = this.#keys;
      const data = await this.#engine.exportChatState(this.messages, this.format);
      if (!key || !data) return;
      held = { model: this.#model, key: String(key) };
      await writeState(key, data);
    } catch {
      // Storage is full or refused, which saving the text reports.
    }
  }
}
