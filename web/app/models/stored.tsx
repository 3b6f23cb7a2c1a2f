// The library: what this browser holds.
import { Info, Link, Pencil, Trash2 } from "lucide-preact";
import { locale } from "../i18n/index.js";
import {
  CATALOGUE,
  DownloadError,
  hubItemId,
  type Item,
  totalBytes,
} from "../../downloads/index.js";
import { items, pageItems, space, storageRefused } from "../library/index.js";
import { nameOf, site } from "../session/site.js";
import { isSiteItem } from "../session/site-files.js";
import { engine, loaded } from "../session/state.js";
import { Menu } from "../ui/index.js";
import { DownloadRow } from "./download-row.js";
import { Entry } from "./entry.js";
import { explain } from "../errors/explain.js";
import { formatBytes, joinDetails } from "../i18n/format.js";
import { copyShareLink, downloadAndUse, review } from "./getting.js";
import { prompt } from "./prompt.js";
import { t } from "./strings.js";
import { isInUse, loadSiteModel, switchModel } from "./using.js";

const WHEN = { dateStyle: "medium", timeStyle: "short" } as const;

export function Library() {
  // A catalogue model shows its progress where it was asked for, and moves here once whole.
  const offered = CATALOGUE.map(hubItemId);
  const listed = pageItems.value.filter((item) =>
    item.complete ? !isSiteItem(item) : !offered.includes(item.id),
  );
  listed.sort((a, b) => Number(b.kind === "model") - Number(a.kind === "model"));
  const current = engine.value && loaded.value?.setup;
  const published = site.value.model && nameOf(site.value.model);
  const publishedBytes = totalBytes({
    files: items.value.filter(isSiteItem).flatMap((i) => i.files),
  });

  return (
    <section class="stack" aria-labelledby="library-heading">
      <div class="section-head">
        <h2 id="library-heading">{t.library}</h2>
        {space.value && (
          <p class="small muted">
            {t.space(formatBytes(space.value.used), formatBytes(space.value.free))}
          </p>
        )}
      </div>
      {storageRefused.value && (
        <p class="notice warning">{explain(new DownloadError("storage-refused", {}))}</p>
      )}
      <ul class="card entries">
        {listed.map((item) =>
          item.complete ? (
            <Stored key={item.id} item={item} />
          ) : (
            <li key={item.id}>
              <DownloadRow item={item} />
            </li>
          ),
        )}
        {published && (
          <Entry
            name={published}
            detail={joinDetails(t.siteModel, publishedBytes > 0 && formatBytes(publishedBytes))}
          >
            <Use name={published} inUse={current?.model?.name === published} run={loadSiteModel} />
          </Entry>
        )}
        <Entry name={t.starter} detail={t.starterAbout}>
          <Use name={t.starter} inUse={!!current && !current.model} run={() => switchModel({})} />
        </Entry>
      </ul>
    </section>
  );
}

function Stored({ item }: { item: Item }) {
  const { id, kind, name, link } = item;
  const added = new Date(item.added).toLocaleString(locale.value, WHEN);
  const actions = [
    kind === "model" && { icon: Info, label: t.details, run: () => review(item) },
    { icon: Pencil, label: t.rename, run: () => (prompt.value = { type: "rename", item }) },
    !!link && { icon: Link, label: t.copyLink, run: () => copyShareLink(link) },
    {
      icon: Trash2,
      label: t.delete,
      danger: true,
      run: () => (prompt.value = { type: "delete", item }),
    },
  ];
  return (
    <Entry
      name={name}
      detail={joinDetails(t.kinds[kind], formatBytes(totalBytes(item)), item.repo, added)}
    >
      <Use name={name} inUse={isInUse(id)} run={() => downloadAndUse(item)} />
      <Menu label={t.more(name)} items={actions.filter((action) => action !== false)} />
    </Entry>
  );
}

export function Use({ name, inUse, run }: { name: string; inUse: boolean; run: () => unknown }) {
  // One element for both, so that the keyboard's focus stays where it is.
  return (
    <button
      type="button"
      class={inUse ? "in-use" : ""}
      aria-label={inUse ? undefined : t.useName(name)}
      aria-disabled={inUse}
      onClick={() => inUse || run()}
    >
      {inUse ? t.inUse : t.use}
    </button>
  );
}
