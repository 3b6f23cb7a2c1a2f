// The card in a new chat that leads from the starter model to a real one in one click.
import { Download } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { hubItemId, type Item } from "../../../downloads/index.js";
import { formatBytes } from "../../i18n/format.js";
import { downloads, pageItems } from "../../library/index.js";
import { isSitePart } from "../../session/site.js";
import { useMeasuredSpeeds } from "../../session/speed.js";
import { engine, loaded } from "../../session/state.js";
import { connectingIds, downloadAndUse, downloadEntry } from "../actions/download.js";
import { describeSpeed, recommendedEntry } from "../recommendation.js";
import { t } from "../strings.js";
import { DownloadRow } from "./download-row.js";

/** Offers to finish a download, to use a stored model, or else to download the recommended one. */
export function ModelOffer() {
  const { model, lora = [], state } = loaded.value?.setup ?? {};
  const isPlainStarter = engine.value && !model && lora.length === 0 && !state;
  if (!isPlainStarter) return null;
  const models = pageItems.value.filter((item) => item.kind === "model" && !isSitePart(item));
  // A download that was started in this visit is shown with the engine's status.
  if (models.some((item) => downloads.value.has(item.id))) return null;

  const unfinished = models.find((item) => !item.complete);
  const stored = models.find((item) => item.complete);
  let offer = <RecommendedOffer />;
  if (unfinished) offer = <DownloadRow item={unfinished} />;
  else if (stored) offer = <StoredOffer item={stored} />;

  return (
    <section class="card offer" aria-label={t.offerTitle}>
      <p class="small muted">{t.offerTitle}</p>
      {offer}
    </section>
  );
}

function StoredOffer({ item }: { item: Item }) {
  return (
    <Offer title={item.name} about={t.offerStored}>
      <button type="button" class="primary" onClick={() => downloadAndUse(item)}>
        {t.use}
      </button>
    </Offer>
  );
}

/** Its button waits until the device is measured, so the offer cannot change under the pointer. */
function RecommendedOffer() {
  useMeasuredSpeeds();
  const entry = recommendedEntry.value;
  if (!entry) {
    return (
      <Offer title={t.measuring} about={t.measuringAbout}>
        <button type="button" class="primary" disabled>
          <Download />
          {t.download}
        </button>
      </Offer>
    );
  }
  const isConnecting = connectingIds.value.includes(hubItemId(entry));
  return (
    <Offer title={entry.title} about={t.offerAbout(describeSpeed(entry))}>
      <button
        type="button"
        class="primary"
        disabled={isConnecting}
        onClick={() => downloadEntry(entry)}
      >
        <Download />
        {isConnecting ? t.connecting : t.downloadSize(formatBytes(entry.bytes))}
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
