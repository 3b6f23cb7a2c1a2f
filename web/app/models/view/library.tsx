// The Models view's list of what this browser has stored.
import { Info, Link, Pencil, Trash2 } from "lucide-preact";
import {
  CATALOGUE,
  DownloadError,
  hubItemId,
  type Item,
  totalBytes,
} from "../../../downloads/index.js";
import { explain } from "../../errors/explain.js";
import { formatBytes, formatDate, joinDetails } from "../../i18n/format.js";
import { itemName, items, pageItems, space, storageRefused } from "../../library/index.js";
import { additionNames, additionsOf } from "../../session/description.js";
import { storedSiteSetup } from "../../session/site-files.js";
import { isSiteModelLoaded, isSitePart, nameOf, site } from "../../session/site.js";
import { engine, loaded } from "../../session/state.js";
import { Menu, type MenuItem } from "../../ui/index.js";
import { isInUse, loadSiteModel, switchModel } from "../actions/activate.js";
import { downloadAndUse } from "../actions/download.js";
import { copyShareLink } from "../actions/links.js";
import { review } from "../actions/open.js";
import { DownloadRow } from "../components/download-row.js";
import { Entry, UseButton } from "../components/entry.js";
import { showDialog } from "../dialog-state.js";
import { t } from "../strings.js";

export function Library() {
  const listed = pageItems.value.filter(isListed);
  const models = listed.filter(({ kind }) => kind === "model");
  const others = listed.filter(({ kind }) => kind !== "model");
  const starterInUse = engine.value !== undefined && !loaded.value?.setup.model;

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
        {[...models, ...others].map((item) =>
          item.complete ? (
            <StoredEntry key={item.id} item={item} />
          ) : (
            <li key={item.id}>
              <DownloadRow item={item} />
            </li>
          ),
        )}
        <SiteModelEntry />
        <SiteAdditionsEntry />
        <Entry name={t.starter} detail={t.starterAbout}>
          <UseButton name={t.starter} inUse={starterInUse} run={() => switchModel({})} />
        </Entry>
      </ul>
    </section>
  );
}

function isListed(item: Item): boolean {
  if (item.complete) return !isSitePart(item); // The site's files share one entry.
  // A catalogue model shows its progress in the catalogue, and moves here once it is complete.
  return !CATALOGUE.some((entry) => hubItemId(entry) === item.id);
}

function StoredEntry({ item }: { item: Item }) {
  const { id, kind, link, repo } = item;
  const name = itemName(item);
  const added = formatDate(item.added);
  const detail = joinDetails(t.kinds[kind], formatBytes(totalBytes(item)), repo, added);

  const menuItems: MenuItem[] = [];
  if (kind === "model") menuItems.push({ icon: Info, label: t.details, run: () => review(item) });
  menuItems.push({
    icon: Pencil,
    label: t.rename,
    run: () => showDialog({ type: "rename", item }),
  });
  if (link) menuItems.push({ icon: Link, label: t.copyLink, run: () => copyShareLink(link) });
  const confirmDelete = () => showDialog({ type: "delete", item });
  menuItems.push({ icon: Trash2, label: t.delete, run: confirmDelete, danger: true });

  return (
    <Entry name={name} detail={detail}>
      <UseButton name={name} inUse={isInUse(id)} run={() => downloadAndUse(item)} />
      <Menu label={t.more(name)} items={menuItems} />
    </Entry>
  );
}

/** The model that this site publishes, if it has one. */
function SiteModelEntry() {
  if (!site.value.model) return null;
  const name = nameOf(site.value.model);
  const files = items.value.filter(isSitePart).flatMap((item) => item.files);
  const bytes = totalBytes({ files });
  const inUse = engine.value !== undefined && isSiteModelLoaded.value;
  return (
    <Entry name={name} detail={joinDetails(t.siteModel, bytes > 0 && formatBytes(bytes))}>
      <UseButton name={name} inUse={inUse} run={loadSiteModel} />
    </Entry>
  );
}

/** The adapters and the state that this site publishes. It is the way back once they are replaced. */
function SiteAdditionsEntry() {
  const setup = storedSiteSetup() ?? {};
  const additions = additionsOf(setup);
  if (additions.length === 0) return null;
  const name = additionNames(setup).join(" + ");
  const inUse = additions.every(({ id }) => isInUse(id!));
  return (
    <Entry name={name} detail={t.siteModel}>
      <UseButton name={name} inUse={inUse} run={loadSiteModel} />
    </Entry>
  );
}
