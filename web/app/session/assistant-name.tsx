// How views name an assistant.
import { strings } from "../i18n/index.js";
import { activeAssistantId, assistants } from "../storage/assistant-settings.js";

const t = strings({
  en: {
    default: "Default",
    belongs: (name: string) => `These are the choices of the assistant “${name}”.`,
    all: "All assistants",
  },
  zh: {
    default: "默认",
    belongs: (name) => `以下是助手“${name}”的设置。`,
    all: "全部助手",
  },
});

export function assistantName(id: string): string {
  return assistants.value.find((assistant) => assistant.id === id)?.name ?? t.default;
}

/** A line that says whose choices a view changes. It is hidden while there is one assistant. */
export function ActiveAssistantNote() {
  if (assistants.value.length === 0) return null;
  return (
    <p class="small muted">
      {t.belongs(assistantName(activeAssistantId.value))} <a href="#/assistants">{t.all}</a>
    </p>
  );
}
