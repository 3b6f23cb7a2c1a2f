// The Assistants view: the list of assistants, and a form that adds one.
import { Download, Pencil, Trash2 } from "lucide-preact";
import { useId, useState } from "preact/hooks";
import { assistantName } from "../session/assistant-name.js";
import { joinDetails, shorten } from "../i18n/format.js";
import { Entry, ModelStatus, UseButton } from "../models/index.js";
import { t as modelStrings } from "../models/strings.js";
import { systemPromptOf } from "../options/reply-options.js";
import { describeSetup, partName } from "../session/description.js";
import { engine } from "../session/index.js";
import { activeAssistantId, assistants, DEFAULT_ASSISTANT } from "../storage/assistant-settings.js";
import { Menu, type MenuItem } from "../ui/index.js";
import {
  createAssistant,
  deleteAssistant,
  MAX_NAME_LENGTH,
  missingPartsOf,
  renameAssistant,
  setupOf,
  switchTo,
} from "./actions.js";
import { contentsOf, saveAssistantFile } from "./export.js";
import { NameDialog } from "./name-dialog.js";
import { pickAndImportAssistants } from "./receiver.js";
import { t } from "./strings.js";

const SHOWN_SYSTEM_CHARACTERS = 60;

export function AssistantsView() {
  const [name, setName] = useState("");
  const id = useId();

  async function create(event: Event) {
    event.preventDefault();
    if (name.trim() === "") return;
    const created = await createAssistant(name.trim());
    if (created) setName("");
  }

  return (
    <div class="page models">
      <p class="muted">{t.introduction}</p>
      <ModelStatus />
      <ul class="card entries">
        <Row id={DEFAULT_ASSISTANT} />
        {assistants.value.map((assistant) => (
          <Row key={assistant.id} id={assistant.id} />
        ))}
      </ul>
      <form class="field" onSubmit={create}>
        <label for={id}>{t.newName}</label>
        <div class="row">
          <input
            id={id}
            class="grow"
            required
            maxLength={MAX_NAME_LENGTH}
            autocomplete="off"
            value={name}
            onInput={(event) => setName(event.currentTarget.value)}
          />
          <button type="submit" disabled={!engine.value}>
            {t.create}
          </button>
          <button type="button" onClick={pickAndImportAssistants}>
            {t.import}
          </button>
        </div>
        <small>{t.newHint}</small>
      </form>
    </div>
  );
}

/** One assistant: its name, what it is made of, and its buttons. */
function Row({ id }: { id: string }) {
  const [isRenaming, setIsRenaming] = useState(false);
  const name = assistantName(id);

  const menuItems: MenuItem[] = [
    { icon: Download, label: t.export, run: () => saveAssistantFile(contentsOf(id)) },
  ];
  if (id !== DEFAULT_ASSISTANT) {
    menuItems.push(
      { icon: Pencil, label: t.rename, run: () => setIsRenaming(true) },
      { icon: Trash2, label: t.delete, run: () => deleteAssistant({ id, name }), danger: true },
    );
  }

  return (
    <Entry name={name} detail={describeAssistant(id)}>
      <UseButton name={name} inUse={id === activeAssistantId.value} run={() => switchTo(id)} />
      <Menu label={modelStrings.more(name)} items={menuItems} />
      {isRenaming && (
        <NameDialog
          title={t.rename}
          initial={name}
          onSave={(newName) => renameAssistant(id, newName)}
          onClose={() => setIsRenaming(false)}
        />
      )}
    </Entry>
  );
}

/** What an assistant is made of, or what it lacks, and how its system prompt begins. */
function describeAssistant(id: string): string {
  const missing = missingPartsOf(id).map(partName);
  if (missing.length > 0) return t.lacks(missing.join(", "));
  const system = shorten(systemPromptOf(id) ?? "", SHOWN_SYSTEM_CHARACTERS);
  return joinDetails(describeSetup(setupOf(id)), system && `“${system}”`);
}
