// The models on offer, and the hub that they come from.
import { Download } from "lucide-preact";
import { useId, useState } from "preact/hooks";
import {
  CATALOGUE,
  type CatalogueEntry,
  DEFAULT_HUBS,
  entryTitle,
  hubAddress,
  hubItemId,
  isClosedMirror,
  isModelScope,
} from "../../downloads/index.js";
import { findItem, hub, modelScope } from "../library/index.js";
import { estimateMemory, fits, proposeQuant } from "../session/memory.js";
import { useMeasuredSpeeds } from "../session/speed.js";
import { DownloadRow } from "./download-row.js";
import { Entry } from "./entry.js";
import { formatBytes, joinDetails } from "../i18n/format.js";
import { asking, getEntry } from "./getting.js";
import { bestEntry, speedOf } from "./recommending.js";
import { t } from "./strings.js";

export function Catalogue() {
  useMeasuredSpeeds();
  const unfinished = CATALOGUE.some(
    (entry) => !entry.recommended && findItem(hubItemId(entry))?.complete === false,
  );
  const list = (recommended: boolean) => (
    <ul class="card entries">
      {CATALOGUE.filter((entry) => entry.recommended === recommended).map((entry) => (
        <Offered key={entry.name} entry={entry} />
      ))}
    </ul>
  );
  return (
    <section class="stack" aria-labelledby="catalogue-heading">
      <div>
        <h2 id="catalogue-heading">{t.catalogue}</h2>
        <p class="small muted">{t.catalogueAbout}</p>
      </div>
      {list(true)}
      <details class="more" open={unfinished || undefined}>
        <summary>{t.originals}</summary>
        {list(false)}
      </details>
      <HubSetting />
    </section>
  );
}

function Offered({ entry }: { entry: CatalogueEntry }) {
  const id = hubItemId(entry);
  const item = findItem(id);
  if (item && !item.complete) {
    return (
      <li>
        <DownloadRow item={item} />
      </li>
    );
  }
  const memory = estimateMemory(entry);
  const quant = proposeQuant(memory);
  const waiting = asking.value.includes(id);
  const badge = !fits(memory[quant]) ? (
    <span class="badge warning">{t.tooLarge}</span>
  ) : quant !== "none" ? (
    <span class="badge">{t.fitsAs(quant)}</span>
  ) : (
    entry === bestEntry.value && <span class="badge accent">{t.recommended}</span>
  );
  return (
    <Entry
      name={entry.title}
      badge={badge}
      detail={joinDetails(
        formatBytes(entry.bytes),
        entry.type,
        entry.repo.split("/")[0],
        speedOf(entry),
      )}
    >
      {item ? (
        <span class="badge">{t.stored}</span>
      ) : (
        <button
          type="button"
          aria-label={t.downloadName(entryTitle(entry))}
          disabled={waiting}
          onClick={() => getEntry(entry)}
        >
          <Download />
          {waiting ? t.connecting : t.download}
        </button>
      )}
    </Entry>
  );
}

function HubSetting() {
  const [draft, setDraft] = useState<string>();
  const [invalid, setInvalid] = useState<"hubInvalid" | "hubClosed">();
  const id = useId();

  function save(event: Event) {
    event.preventDefault();
    const address = hubAddress((draft ?? hub.value).trim() || DEFAULT_HUBS.hub);
    if (!address || isClosedMirror(address))
      return setInvalid(address ? "hubClosed" : "hubInvalid");
    setInvalid(undefined);
    if (isModelScope(address)) modelScope.value = address;
    hub.value = address;
    setDraft(undefined);
  }

  return (
    <details class="more">
      <summary>{t.hubSummary(new URL(hub.value).host)}</summary>
      <form class="field" onSubmit={save}>
        <label for={id}>{t.hub}</label>
        <div class="row">
          <input
            id={id}
            class="grow"
            inputMode="url"
            autocapitalize="off"
            spellcheck={false}
            placeholder={DEFAULT_HUBS.hub}
            aria-describedby={`${id}-hint`}
            aria-invalid={!!invalid}
            value={draft ?? hub.value}
            onInput={(event) => setDraft(event.currentTarget.value)}
          />
          <button type="submit">{t.save}</button>
        </div>
        <small id={`${id}-hint`}>{t.hubHint}</small>
        {invalid && (
          <p class="notice error" role="alert">
            {t[invalid]}
          </p>
        )}
      </form>
    </details>
  );
}
