import { Pause, Play, Trash2, X } from "lucide-preact";
import { useEffect, useRef, useState } from "preact/hooks";
import {
  type DownloadStatus,
  hasReason,
  isBeingWritten,
  type Item,
  pauseDownload,
  removeItem,
  storedBytes,
  totalBytes,
} from "../../../downloads/index.js";
import { explain } from "../../errors/explain.js";
import { formatBytes, formatDuration, joinDetails } from "../../i18n/format.js";
import { downloads } from "../../library/index.js";
import { isSitePart } from "../../session/site.js";
import { Action, IconButton } from "../../ui/index.js";
import { resumeDownload, resumeOnModelScope, runFromServer } from "../actions/download.js";
import { modelScopeMayHelp } from "../actions/hub-fallback.js";
import { lookUp } from "../actions/open.js";
import { showDialog } from "../dialog-state.js";
import { t } from "../strings.js";

const POLL_MILLISECONDS = 1000;

/** Whether an item is a copy of picked files, rather than a download from a server. */
const isLocalCopy = (item: Item) => !item.files[0]?.url;

/** An incomplete item of the library, with its progress: running, paused, failed or in another tab. */
export function DownloadRow({ item }: { item: Item }) {
  const status = downloads.value.get(item.id);
  const isRunning = status?.phase === "running";
  const onDisk = useStoredProgress(item, !isRunning);
  const isInOtherTab = !isRunning && onDisk.isBeingWritten;
  const done = status?.done ?? onDisk.bytes;
  const total = totalBytes(item);

  // The download may have been started from the other end of the view.
  const row = useRef<HTMLDivElement>(null);
  useEffect(() => {
    if (isRunning && !isLocalCopy(item)) row.current?.scrollIntoView({ block: "nearest" });
  }, [isRunning]);

  let activity: string | undefined;
  if (isInOtherTab) activity = t.elsewhere;
  else if (isLocalCopy(item)) activity = t.copying;
  else if (!isRunning && !status?.error) activity = t.paused;

  return (
    <div ref={row} class="download" role="group" aria-label={item.name}>
      <div class="entry">
        <p class="entry-name grow">{item.name}</p>
        {!isInOtherTab && !isSitePart(item) && <Buttons item={item} isRunning={isRunning} />}
      </div>
      <progress aria-label={item.name} {...(total ? { value: done, max: total } : {})} />
      <p class="small muted figures">{joinDetails(activity, ...figuresOf(item, done, status))}</p>
      {status?.error && <DownloadFailure item={item} error={status.error} />}
    </div>
  );
}

/** How far a download is and, where known, its speed and how long it has to go. */
function figuresOf(item: Item, done: number, status: DownloadStatus | undefined): string[] {
  const total = totalBytes(item);
  const figures = [];
  if (status?.waitSeconds) figures.push(t.hubBusy(formatDuration(status.waitSeconds)));
  figures.push(total ? t.progress(formatBytes(done), formatBytes(total)) : formatBytes(done));
  const speed = status?.bytesPerSecond;
  if (speed && !isLocalCopy(item)) {
    figures.push(`${formatBytes(speed)}/s`);
    if (total > done) figures.push(t.left(formatDuration((total - done) / speed)));
  }
  return figures;
}

function Buttons({ item, isRunning }: { item: Item; isRunning: boolean }) {
  const pause = () => pauseDownload(item.id);
  if (isLocalCopy(item)) return <IconButton icon={X} label={t.cancel} onClick={pause} />;
  return (
    <div class="entry-actions">
      <button type="button" onClick={isRunning ? pause : () => resumeDownload(item)}>
        {isRunning ? <Pause /> : <Play />}
        {isRunning ? t.pause : t.resume}
      </button>
      <IconButton
        icon={Trash2}
        label={t.deleteName(item.name)}
        onClick={() => showDialog({ type: "delete", item })}
      />
    </div>
  );
}

/** Why a download failed, with the buttons that may get round that. */
function DownloadFailure({ item, error }: { item: Item; error: unknown }) {
  const { repo } = item;
  const url = item.files[0]?.url;
  return (
    <div class="notice error stack" role="alert">
      <p>{explain(error)}</p>
      <div class="row">
        {repo && hasReason(error, "not-found", "no-repository") && (
          <Action label={t.seeRepository} run={() => discardAndLookUp(item, repo)} />
        )}
        {url && modelScopeMayHelp(error, url, repo) && (
          <Action label={t.useModelScope} run={() => resumeOnModelScope(item)} />
        )}
        {hasReason(error, "storage-full", "storage-refused") && (
          <Action label={t.runUnstored} run={() => runFromServer(item)} />
        )}
      </div>
    </div>
  );
}

/** The download of a file that the hub no longer has can never be finished, so it is deleted. */
async function discardAndLookUp(item: Item, repo: string): Promise<void> {
  await removeItem(item).catch(() => undefined);
  await lookUp(repo);
}

/** Polls an item's size on disk: another tab may be writing it, and sends no progress. */
function useStoredProgress(item: Item, shouldPoll: boolean) {
  const [progress, setProgress] = useState({ bytes: 0, isBeingWritten: false });
  useEffect(() => {
    if (!shouldPoll) return;
    let isStale = false;
    async function poll() {
      const [bytes, isBusy] = await Promise.all([storedBytes(item), isBeingWritten(item.id)]);
      if (!isStale) setProgress({ bytes, isBeingWritten: isBusy });
    }
    void poll();
    const timer = setInterval(poll, POLL_MILLISECONDS);
    return () => {
      isStale = true;
      clearInterval(timer);
    };
  }, [item, shouldPoll]);
  return progress;
}
