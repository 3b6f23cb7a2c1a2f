// The dialog for each kind of prompt.
import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { assistantName } from "../session/assistant-name.js";
import {
  entryTitle,
  hostOf,
  hubItemId,
  type ItemSpec,
  type Layout,
  type ModelLocation,
  totalBytes,
} from "../../downloads/index.js";
import { findItem } from "../library/index.js";
import { assistantsUsing, type Part } from "../session/setup.js";
import { Dialog } from "../ui/index.js";
import { explain } from "../errors/explain.js";
import { formatBytes } from "../i18n/format.js";
import { getEntry, lookUp, review } from "./getting.js";
import { switchToModelScope } from "./other-hub.js";
import { closePrompt, type Prompt, prompt } from "./prompt.js";
import { Review } from "./review.js";
import { t } from "./strings.js";
import { applyAdapter, deleteStored, loadSetup, nameOfSetup, rename } from "./using.js";

/** A list longer than this gets a filter. */
const FEW_CHOICES = 8;

export function ModelDialog() {
  const open = prompt.value;
  if (!open) return null;
  const [title, body] = contents(open);
  return (
    <Dialog key={open.type} title={title} onClose={closePrompt}>
      {body}
    </Dialog>
  );
}

function contents(open: Prompt): [string, ComponentChildren] {
  switch (open.type) {
    case "reading":
      return [
        open.name.slice(0, 200),
        <>
          <p class="muted">{t.reading}</p>
          <progress aria-label={t.reading} />
        </>,
      ];
    case "review":
      return [open.candidate.described.name, <Review {...open.candidate} />];
    case "choices":
      return [open.repo, <Choices {...open} />];
    case "link":
      return [t.linkTitle, <Link {...open} />];
    case "alpha":
      return [
        t.alphaTitle,
        <Asking
          label={t.alpha}
          about={t.alphaAbout(open.adapter.part.name)}
          given={open.adapter.alpha}
          use={(alpha) => applyAdapter({ ...open.adapter, alpha: Number(alpha) })}
        />,
      ];
    case "model-alpha":
      return [
        t.alphaTitle,
        <Asking
          label={t.alpha}
          about={t.modelAlphaAbout(nameOfSetup(open.setup))}
          given={open.setup.loraAlpha}
          use={(alpha) => loadSetup({ ...open.setup, loraAlpha: Number(alpha) })}
        />,
      ];
    case "layout":
      return [t.layoutTitle, <LayoutQuestion {...open} />];
    case "strength":
      return [
        t.strength,
        <Asking
          about={t.strengthAbout(open.adapter.part.name)}
          label={t.strength}
          given={open.adapter.strength ?? 1}
          use={(strength) => applyAdapter({ ...open.adapter, strength: Number(strength) })}
        />,
      ];
    case "rename":
      return [
        t.rename,
        <Asking
          label={t.name}
          given={open.item.name}
          use={(name) => name.trim() && rename(open.item, name.trim())}
        />,
      ];
    case "delete":
      return [
        t.deleteTitle,
        <>
          <p>{t.deleteAbout(open.item.name, formatBytes(totalBytes(open.item)))}</p>
          {assistantsUsing(open.item.id).map((id) => (
            <p class="notice warning">{t.neededBy(assistantName(id))}</p>
          ))}
          <Answers no={t.cancel} yes={t.delete} look="danger" run={() => deleteStored(open.item)} />
        </>,
      ];
    case "problem":
      return [
        open.title,
        <>
          <p role="alert">{explain(open.error)}</p>
          {open.viaModelScope && <ModelScopeOffer run={open.viaModelScope} />}
          <Answers
            no={t.ok}
            yes={open.action?.label}
            run={open.action?.run}
            look={open.viaModelScope && ""}
          />
        </>,
      ];
  }
}

function Answers(props: { no: string; yes?: string; look?: string; run?: () => unknown }) {
  function agree() {
    closePrompt();
    props.run?.();
  }
  return (
    <div class="row end">
      <button type="button" autofocus onClick={closePrompt}>
        {props.no}
      </button>
      {props.yes && (
        <button type="button" class={props.look ?? "primary"} onClick={agree}>
          {props.yes}
        </button>
      )}
    </div>
  );
}

/** Asks which program wrote a file that does not show it, and then tries the file again. */
function LayoutQuestion({ part, retry }: { part: Part; retry: () => unknown }) {
  function answer(layout: Layout) {
    closePrompt();
    part.layout = layout;
    retry();
  }
  return (
    <>
      <p>{t.layoutAbout(part.name)}</p>
      <div class="row end">
        <button type="button" autofocus onClick={closePrompt}>
          {t.cancel}
        </button>
        <button type="button" onClick={() => answer("canonical")}>
          {t.layoutOfTrainer}
        </button>
        <button type="button" onClick={() => answer("web-rwkv")}>
          {t.layoutOfWebRwkv}
        </button>
      </div>
    </>
  );
}

function ModelScopeOffer({ run }: { run: () => unknown }) {
  function agree() {
    closePrompt();
    switchToModelScope();
    run();
  }
  return (
    <div class="notice stack">
      <p>{t.modelScopeAbout}</p>
      <div class="row">
        <button type="button" class="primary" onClick={agree}>
          {t.useModelScope}
        </button>
      </div>
    </div>
  );
}

function Link({ text, place }: { text: string; place: ModelLocation }) {
  const entry = "url" in place ? undefined : place.entry;
  const stored = entry && findItem(hubItemId(entry))?.complete;
  return (
    <>
      <p class="entry-name">{entry ? entryTitle(entry) : text}</p>
      <p class="muted">{stored ? t.offerStored : t.linkAbout(hostOf(place))}</p>
      <Answers
        no={t.notNow}
        yes={stored ? t.use : entry ? t.downloadSize(formatBytes(entry.bytes)) : t.lookUp}
        run={() => (entry && "hub" in place ? getEntry(entry, place.hub) : lookUp(text, place))}
      />
    </>
  );
}

function Choices({ repo, choices, gone }: { repo: string; choices: ItemSpec[]; gone?: string }) {
  const [filter, setFilter] = useState("");
  const pathOf = ({ id }: ItemSpec) => id.slice(hubItemId({ repo, path: "" }).length);
  const wanted = filter.trim().toLowerCase();
  return (
    <>
      {gone && <p class="notice warning">{t.gone(gone)}</p>}
      {!choices.length && <p>{t.noChoices}</p>}
      {choices.length > FEW_CHOICES && (
        <input
          type="search"
          autofocus
          aria-label={t.filter}
          placeholder={t.filter}
          onInput={(event) => setFilter(event.currentTarget.value)}
        />
      )}
      <ul class="choices">
        {choices
          .filter((choice) => pathOf(choice).toLowerCase().includes(wanted))
          .map((choice) => (
            <li key={choice.id}>
              <button type="button" onClick={() => review(choice)}>
                <span class="grow">{pathOf(choice)}</span>{" "}
                <span class="muted figures">{formatBytes(totalBytes(choice))}</span>
              </button>
            </li>
          ))}
      </ul>
    </>
  );
}

interface AskingProps {
  about?: string;
  label: string;
  given?: number | string;
  use: (answer: string) => unknown;
}

/** For a number, unless it is given a text. */
function Asking(props: AskingProps) {
  const [answer, setAnswer] = useState(String(props.given ?? ""));
  function submit(event: Event) {
    event.preventDefault();
    closePrompt();
    props.use(answer);
  }
  return (
    <form class="stack" onSubmit={submit}>
      {props.about && <p>{props.about}</p>}
      <label class="field">
        <span>{props.label}</span>
        <input
          {...(typeof props.given === "string"
            ? { maxLength: 200 }
            : { type: "number", step: "any" })}
          required
          autofocus
          value={answer}
          onInput={(event) => setAnswer(event.currentTarget.value)}
        />
      </label>
      <div class="row end">
        <button type="button" onClick={closePrompt}>
          {t.cancel}
        </button>
        <button type="submit" class="primary">
          {t.apply}
        </button>
      </div>
    </form>
  );
}
