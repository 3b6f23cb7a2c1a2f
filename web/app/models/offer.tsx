// The way from the starter model to a real one, in one click.
import { computed } from "@preact/signals";
import { Download } from "lucide-preact";
import { CATALOGUE } from "../library/catalogue.js";
import { downloads } from "../library/downloads.js";
import { entryId } from "../library/finding.js";
import { items } from "../library/store.js";
import { device, estimateMemory, fits } from "../session/memory.js";
import { isSiteItem } from "../session/site.js";
import { engine, loaded } from "../session/state.js";
import { DownloadRow } from "./download-row.js";
import { formatBytes } from "./format.js";
import { asking, downloadAndUse, getEntry } from "./getting.js";
import { t } from "./strings.js";

/** The largest that fits as it is. Without a GPU speed is the limit, so the smallest. */
export const bestEntry = computed(() => {
  const entries = CATALOGUE.filter((entry) => entry.recommended).sort((a, b) => a.bytes - b.bytes);
  const fitting = entries.filter((entry) => fits(estimateMemory(entry).none));
  return (device.value?.accelerated && fitting.at(-1)) || entries[0]!;
});

export function ModelOffer() {
  const { model, lora, state } = loaded.value?.setup ?? {};
  if (!engine.value || model || lora?.length || state) return null;
  const models = items.value.filter((item) => item.kind === "model" && !isSiteItem(item));
  // A download of this visit is shown with the status.
  if (models.some((item) => downloads.value.has(item.id))) return null;
  const unfinished = models.find((item) => !item.complete);
  const stored = models.find((item) => item.complete);
  const entry = bestEntry.value;
  const waiting = asking.value.includes(entryId(entry));

  return (
    <section class="card offer" aria-label={t.offerTitle}>
      <p class="small muted">{t.offerTitle}</p>
      {unfinished ? (
        <DownloadRow item={unfinished} />
      ) : (
        <>
          <div>
            <h3>{stored?.name ?? entry.title}</h3>
            <p class="small muted">
              {stored ? t.offerStored : device.value?.accelerated ? t.offerAbout : t.offerCpu}
            </p>
          </div>
          <div class="row">
            {stored ? (
              <button type="button" class="primary" onClick={() => downloadAndUse(stored)}>
                {t.use}
              </button>
            ) : (
              <button
                type="button"
                class="primary"
                disabled={waiting}
                onClick={() => getEntry(entry)}
              >
                <Download />
                {waiting ? t.connecting : t.downloadSize(formatBytes(entry.bytes))}
              </button>
            )}
            <a class="button quiet small" href="#/models">
              {t.allModels}
            </a>
          </div>
        </>
      )}
    </section>
  );
}
