import { Pause, Play, Trash2, X } from "lucide-preact";
import { useEffect, useRef, useState } from "preact/hooks";
import {
  hasReason,
  isBeingWritten,
  type Item,
  pauseDownload,
  removeItem,
  storedBytes,
  totalBytes,
} from "../../downloads/index.js";
import { downloads } from "../library/index.js";
import { isSiteItem } from "../session/site-files.js";
import { IconButton } from "../ui/index.js";
import { explain } from "../errors/explain.js";
import { formatBytes, formatDuration, joinDetails } from "../i18n/format.js";
import { finishOnModelScope, lookUp, resume, runUnstored } from "./getting.js";
import { modelScopeMayHelp } from "./other-hub.js";
import { prompt } from "./prompt.js";
import { t } from "./strings.js";

/** An item that has not all arrived: running, paused, failed, or in another tab's hands. */
export function DownloadRow({ item }: { item: Item }) {
  const {
    phase,
    done: live,
    bytesPerSecond,
    waitSeconds,
    error: problem,
  } = downloads.value.get(item.id) ?? {};
  const onDisk = useOnDisk(item, phase !== "running");
  const running = phase === "running";
  const elsewhere = !running && onDisk.busy;
  const isCopy = !item.files[0]?.url;
  const [done, total] = [live ?? onDisk.bytes, totalBytes(item)];
  const speed = !isCopy && bytesPerSecond;

  // It may have been asked for from the other end of the view.
  const row = useRef<HTMLDivElement>(null);
  useEffect(() => {
    if (running && !isCopy) row.current?.scrollIntoView({ block: "nearest" });
  }, [running]);

  const detail = joinDetails(
    elsewhere ? t.elsewhere : isCopy ? t.copying : !running && !problem && t.paused,
    !!waitSeconds && t.hubBusy(formatDuration(waitSeconds)),
    total ? t.progress(formatBytes(done), formatBytes(total)) : formatBytes(done),
    !!speed && `${formatBytes(speed)}/s`,
    !!speed && total > done && t.left(formatDuration((total - done) / speed)),
  );

  return (
    <div ref={row} class="download" role="group" aria-label={item.name}>
      <div class="entry">
        <p class="entry-name grow">{item.name}</p>
        {!elsewhere && !isSiteItem(item) && <Controls item={item} running={running} />}
      </div>
      <progress aria-label={item.name} {...(total ? { value: done, max: total } : {})} />
      <p class="small muted figures">{detail}</p>
      {problem && (
        <div class="notice error stack" role="alert">
          <p>{explain(problem)}</p>
          <div class="row">
            {hasReason(problem, "not-found", "no-repository") && item.repo && (
              <button type="button" class="small" onClick={() => replace(item)}>
                {t.seeRepository}
              </button>
            )}
            {!isCopy && modelScopeMayHelp(problem, item.files[0]!.url!, item.repo) && (
              <button type="button" class="small" onClick={() => finishOnModelScope(item)}>
                {t.useModelScope}
              </button>
            )}
            {hasReason(problem, "storage-full", "storage-refused") && (
              <button type="button" class="small" onClick={() => runUnstored(item)}>
                {t.runUnstored}
              </button>
            )}
          </div>
        </div>
      )}
    </div>
  );
}

function Controls({ item, running }: { item: Item; running: boolean }) {
  if (!item.files[0]?.url) {
    return <IconButton icon={X} label={t.cancel} onClick={() => pauseDownload(item.id)} />;
  }
  return (
    <div class="entry-actions">
      <button type="button" onClick={() => (running ? pauseDownload(item.id) : resume(item))}>
        {running ? <Pause /> : <Play />}
        {running ? t.pause : t.resume}
      </button>
      <IconButton
        icon={Trash2}
        label={t.deleteName(item.name)}
        onClick={() => (prompt.value = { type: "delete", item })}
      />
    </div>
  );
}

/** What has arrived of a file that is gone can never be finished, and makes way. */
async function replace(item: Item): Promise<void> {
  await removeItem(item).catch(() => undefined);
  await lookUp(item.repo!);
}

/** Another tab may be writing the item or be closed at any time, and tells of neither. */
function useOnDisk(item: Item, watch: boolean) {
  const [state, setState] = useState({ bytes: 0, busy: false });
  useEffect(() => {
    if (!watch) return;
    let current = true;
    async function look() {
      const [bytes, busy] = await Promise.all([storedBytes(item), isBeingWritten(item.id)]);
      if (current) setState({ bytes, busy });
    }
    void look();
    const timer = setInterval(look, 1000);
    return () => {
      current = false;
      clearInterval(timer);
    };
  }, [item, watch]);
  return state;
}
