// The Models view: the model in use, the library, the catalogue, and ways to open any other.
import { FileUp, FolderOpen } from "lucide-preact";
import { useEffect, useId, useState } from "preact/hooks";
import { useDroppedFiles } from "../../files/receivers.js";
import { ActiveAssistantNote } from "../../session/assistant-name.js";
import { refreshLibrary } from "../../../downloads/index.js";
import { Catalogue } from "./catalogue.js";
import { CurrentModel } from "./current-model.js";
import { lookUp } from "../actions/open.js";
import { chooseFiles, chooseFolder, POSSIBLE_MODEL_FILES } from "../actions/file-picker.js";
import { EngineStatus } from "../components/status.js";
import { Library } from "./library.js";
import { t } from "../strings.js";

export function ModelsView() {
  useEffect(() => void refreshLibrary(), []);
  useDroppedFiles(POSSIBLE_MODEL_FILES);
  return (
    <div class="page models">
      <div class="models-status">
        <EngineStatus />
      </div>
      <ActiveAssistantNote />
      <CurrentModel />
      <Library />
      <Catalogue />
      <OpenYourOwn />
    </div>
  );
}

/** The buttons and the field for a file on this device or at any address. */
function OpenYourOwn() {
  const [address, setAddress] = useState("");
  const id = useId();

  function submit(event: Event) {
    event.preventDefault();
    void lookUp(address);
  }

  return (
    <section class="stack" aria-labelledby="open-heading">
      <div>
        <h2 id="open-heading">{t.open}</h2>
        <p class="small muted">{t.openAbout}</p>
      </div>
      <div class="row">
        <button type="button" onClick={() => chooseFiles()}>
          <FileUp />
          {t.chooseFiles}
        </button>
        <button type="button" onClick={chooseFolder}>
          <FolderOpen />
          {t.chooseFolder}
        </button>
      </div>
      <form class="field" onSubmit={submit}>
        <label for={id}>{t.address}</label>
        <div class="row">
          <input
            id={id}
            class="grow"
            required
            inputMode="url"
            autocapitalize="off"
            spellcheck={false}
            placeholder="BlinkDL/rwkv7-g1"
            value={address}
            onInput={(event) => setAddress(event.currentTarget.value)}
          />
          <button type="submit">{t.lookUp}</button>
        </div>
      </form>
    </section>
  );
}
