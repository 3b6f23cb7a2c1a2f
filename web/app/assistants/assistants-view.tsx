import { Download, Pencil, Trash2 } from "lucide-preact";
import { useId, useState } from "preact/hooks";
import { assistantName } from "../session/assistant-name.js";
import { Entry } from "../models/entry.js";
import { joinDetails } from "../i18n/format.js";
import { ModelStatus } from "../models/index.js";
import { Use } from "../models/stored.js";
import { t as modelWords } from "../models/strings.js";
import { engine } from "../session/index.js";
import { activeAssistantId, assistants } from "../storage/assistant-settings.js";
import { Menu, pickFiles, TextDialog } from "../ui/index.js";
import * as actions from "./actions.js";
import { exportAssistant, importAssistant } from "./files.js";
import { t } from "./strings.js";

const MAX_NAME = 60;

export function AssistantsView() {
  const [name, setName] = useState("");
  const id = useId();

  async function create(event: Event) {
    event.preventDefault();
    if (name.trim() && (await actions.createAssistant(name.trim()))) setName("");
  }

  async function importFiles() {
    for (const file of await pickFiles(".json,application/json")) await importAssistant(file);
  }

  return (
    <div class="page models">
      <p class="muted">{t.introduction}</p>
      <ModelStatus />
      <ul class="card entries">
        <Row id="" />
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
            maxLength={MAX_NAME}
            autocomplete="off"
            value={name}
            onInput={(event) => setName(event.currentTarget.value)}
          />
          <button type="submit" disabled={!engine.value}>
            {t.create}
          </button>
          <button type="button" onClick={importFiles}>
            {t.import}
          </button>
        </div>
        <small>{t.newHint}</small>
      </form>
    </div>
  );
}

function Row({ id }: { id: string }) {
  const [renaming, setRenaming] = useState(false);
  const name = assistantName(id);
  const { model, quant, lora = [], state } = actions.setupOf(id);
  const parts = [model?.name ?? modelWords.starter, quant !== "none" && quant];
  const own = [
    { icon: Pencil, label: t.rename, run: () => setRenaming(true) },
    {
      icon: Trash2,
      label: t.delete,
      danger: true,
      run: () => actions.deleteAssistant({ id, name }),
    },
  ];
  const items = [
    { icon: Download, label: t.export, run: () => exportAssistant(id) },
    ...(id ? own : []),
  ];
  return (
    <Entry
      name={name}
      detail={joinDetails(...parts, ...lora.map(({ part }) => part.name), state?.name)}
    >
      <Use name={name} inUse={id === activeAssistantId.value} run={() => actions.switchTo(id)} />
      <Menu label={modelWords.more(name)} items={items} />
      {renaming && (
        <TextDialog
          title={t.rename}
          onSave={(text) => text && actions.renameAssistant(id, text)}
          onClose={() => setRenaming(false)}
        >
          <span>{t.name}</span>
          <input name="text" defaultValue={name} maxLength={MAX_NAME} autofocus required />
        </TextDialog>
      )}
    </Entry>
  );
}
