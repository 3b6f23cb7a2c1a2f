// The way from the starter model to a real one, in one click.
import { Download } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { hubItemId } from "../../downloads/index.js";
import { downloads, pageItems } from "../library/index.js";
import { isSiteItem } from "../session/site-files.js";
import { useMeasuredSpeeds } from "../session/speed.js";
import { engine, loaded } from "../session/state.js";
import { DownloadRow } from "./download-row.js";
import { formatBytes } from "../i18n/format.js";
import { asking, downloadAndUse, getEntry } from "./getting.js";
import { bestEntry, speedOf } from "./recommending.js";
import { t } from "./strings.js";

export function ModelOffer() {
  const { model, lora, state } = loaded.value?.setup ?? {};
  if (!engine.value || model || lora?.length || state) return null;
  const models = pageItems.value.filter((item) => item.kind === "model" && !isSiteItem(item));
  // A download of this visit is shown with the status.
  if (models.some((item) => downloads.value.has(item.id))) return null;
  const unfinished = models.find((item) => !item.complete);
  const stored = models.find((item) => item.complete);

  return (
    <section class="card offer" aria-label={t.offerTitle}>
      <p class="small muted">{t.offerTitle}</p>
      {unfinished ? (
        <DownloadRow item={unfinished} />
      ) : stored ? (
        <Offer title={stored.name} about={t.offerStored}>
          <button type="button" class="primary" onClick={() => downloadAndUse(stored)}>
            {t.use}
          </button>
        </Offer>
      ) : (
        <BestOffer />
      )}
    </section>
  );
}

/** Its button waits for the measurement, so that no download changes size under the pointer. */
function BestOffer() {
  useMeasuredSpeeds();
  const entry = bestEntry.value;
  const waiting = !!entry && asking.value.includes(hubItemId(entry));
  const speed = entry && speedOf(entry);
  return (
    <Offer
      title={entry?.title ?? t.measuring}
      about={entry ? t.offerAbout(speed) : t.measuringAbout}
    >
      <button
        type="button"
        class="primary"
        disabled={!entry || waiting}
        onClick={() => getEntry(entry!)}
      >
        <Download />
        {waiting ? t.connecting : entry ? t.downloadSize(formatBytes(entry.bytes)) : t.download}
      </button>
    </Offer>
  );
}

function Offer(props: { title: string; about: string; children: ComponentChildren }) {
  return (
    <>
      <div>
        <h3>{props.title}</h3>
        <p class="small muted">{props.about}</p>
      </div>
      <div class="row">
        {props.children}
        <a class="button quiet small" href="#/models">
          {t.allModels}
        </a>
      </div>
    </>
  );
}
