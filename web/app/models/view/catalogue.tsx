// The Models view's list of models that can be downloaded.
import { Download } from "lucide-preact";
import { CATALOGUE, type CatalogueEntry, entryTitle, hubItemId } from "../../../downloads/index.js";
import { formatBytes, joinDetails } from "../../i18n/format.js";
import { findItem } from "../../library/index.js";
import { estimateMemory, fits, proposeQuant } from "../../session/memory.js";
import { useMeasuredSpeeds } from "../../session/speed.js";
import { connectingIds, downloadEntry } from "../actions/download.js";
import { DownloadRow } from "../components/download-row.js";
import { Entry } from "../components/entry.js";
import { describeSpeed, recommendedEntry } from "../recommendation.js";
import { t } from "../strings.js";
import { HubSetting } from "./hub-setting.js";

const QUANTISED = CATALOGUE.filter((entry) => entry.recommended);
const ORIGINALS = CATALOGUE.filter((entry) => !entry.recommended);

export function Catalogue() {
  useMeasuredSpeeds();
  const hasUnfinishedOriginal = ORIGINALS.some(
    (entry) => findItem(hubItemId(entry))?.complete === false,
  );
  return (
    <section class="stack" aria-labelledby="catalogue-heading">
      <div>
        <h2 id="catalogue-heading">{t.catalogue}</h2>
        <p class="small muted">{t.catalogueAbout}</p>
      </div>
      <EntryList entries={QUANTISED} />
      <details class="more" open={hasUnfinishedOriginal || undefined}>
        <summary>{t.originals}</summary>
        <EntryList entries={ORIGINALS} />
      </details>
      <HubSetting />
    </section>
  );
}

function EntryList({ entries }: { entries: CatalogueEntry[] }) {
  return (
    <ul class="card entries">
      {entries.map((entry) => (
        <CatalogueRow key={entry.name} entry={entry} />
      ))}
    </ul>
  );
}

function CatalogueRow({ entry }: { entry: CatalogueEntry }) {
  const id = hubItemId(entry);
  const item = findItem(id);
  if (item && !item.complete) {
    return (
      <li>
        <DownloadRow item={item} />
      </li>
    );
  }
  const [publisher] = entry.repo.split("/");
  const detail = joinDetails(formatBytes(entry.bytes), entry.type, publisher, describeSpeed(entry));
  const isConnecting = connectingIds.value.includes(id);
  return (
    <Entry name={entry.title} badge={<FitBadge entry={entry} />} detail={detail}>
      {item ? (
        <span class="badge">{t.stored}</span>
      ) : (
        <button
          type="button"
          aria-label={t.downloadName(entryTitle(entry))}
          disabled={isConnecting}
          onClick={() => downloadEntry(entry)}
        >
          <Download />
          {isConnecting ? t.connecting : t.download}
        </button>
      )}
    </Entry>
  );
}

/** How well a model suits this device, if there is anything to say. */
function FitBadge({ entry }: { entry: CatalogueEntry }) {
  const memory = estimateMemory(entry);
  const quant = proposeQuant(memory);
  if (!fits(memory[quant])) return <span class="badge warning">{t.tooLarge}</span>;
  if (quant !== "none") return <span class="badge">{t.fitsAs(quant)}</span>;
  if (entry === recommendedEntry.value) return <span class="badge accent">{t.recommended}</span>;
  return null;
}
