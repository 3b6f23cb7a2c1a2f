// What will be written, how far it has come, and the files to take away.
import { Download } from "lucide-preact";
import { useState } from "preact/hooks";
import type { Conversion } from "rwkv-web";
import { formatBytes } from "../i18n/format.js";
import { ignoreDoubleClick, saveFile } from "../ui/index.js";
import { canPickFolder } from "./destinations.js";
import { explainConversionWarning } from "./explain.js";
import { cancel, convertAndDownload, convertIntoFolder, type Job, job } from "./job.js";
import { t } from "./strings.js";

export function Outcome() {
  const { phase, conversion, progress, error } = job.value;
  const running = phase === "running";
  const status = statusText(job.value);
  return (
    <section class="card stack" aria-labelledby="convert-output">
      <h2 id="convert-output">{t.output}</h2>
      {conversion && <FileList files={conversion.files} downloads={job.value.downloads} />}
      {conversion?.warningParts.map((parts) => (
        <p class="notice warning" lang="en">
          {explainConversionWarning(parts)}
        </p>
      ))}
      {conversion && <TensorTable tensors={conversion.tensors} />}
      {error && (
        <p class="notice error" role="alert">
          {error}
        </p>
      )}
      {running && <progress aria-label={status} max={progress?.total} value={progress?.done} />}
      <div class="row end">
        <p class="grow small muted convert-status" role="status">
          {status}
        </p>
        {canPickFolder() && !running && (
          <button type="button" disabled={!conversion} onClick={() => void convertIntoFolder()}>
            {t.intoFolder}
          </button>
        )}
        <button
          type="button"
          class={running ? "" : "primary"}
          disabled={!conversion}
          onClick={ignoreDoubleClick(running ? cancel : convertAndDownload)}
        >
          {running ? t.cancel : t.convert}
        </button>
      </div>
    </section>
  );
}

function statusText({ phase, progress, downloads = [] }: Job): string {
  if (phase === "running") return progress?.stage === "verify" ? t.stages.verify : t.stages.write;
  if (phase === "done" && downloads.length > 1) return t.downloadEach;
  return t.phases[phase];
}

/** The output's files, each with a button once it can be downloaded. */
function FileList({ files, downloads = [] }: Pick<Conversion, "files"> & Pick<Job, "downloads">) {
  return (
    <ul class="converted">
      {files.map(({ name, bytes }, index) => {
        const download = downloads[index];
        return (
          <li class="row">
            <span class="grow truncate">{name}</span>
            <span class="muted">{formatBytes(bytes)}</span>
            {download && (
              <button
                type="button"
                class="small"
                aria-label={`${t.download} ${name}`}
                onClick={() => saveFile(name, download.contents)}
              >
                <Download />
                {t.download}
              </button>
            )}
          </li>
        );
      })}
    </ul>
  );
}

/** The output's tensors. There are hundreds, so they are drawn only once the list is opened. */
function TensorTable({ tensors }: Pick<Conversion, "tensors">) {
  const [open, setOpen] = useState(false);
  return (
    <details onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary class="small">{t.tensors(tensors.length)}</summary>
      {open && (
        <div class="tensors" role="group" aria-label={t.tensors(tensors.length)} tabIndex={0}>
          <table>
            <thead>
              <tr>
                {t.columns.map((heading) => (
                  <th scope="col">{heading}</th>
                ))}
              </tr>
            </thead>
            <tbody>
              {tensors.map(({ name, shape, dtype }) => (
                <tr>
                  <td>{name}</td>
                  <td>{shape.join(" × ")}</td>
                  <td>{dtype}</td>
                </tr>
              ))}
            </tbody>
          </table>
        </div>
      )}
    </details>
  );
}
