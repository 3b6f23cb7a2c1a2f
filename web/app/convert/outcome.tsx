// What will be written, how far it has come, and the files to take away.
import { Download } from "lucide-preact";
import { useState } from "preact/hooks";
import type { Conversion } from "rwkv-web";
import { formatBytes } from "../i18n/format.js";
import { ignoreDoubleClick, saveFile } from "../ui/index.js";
import { explainHere } from "./explain.js";
import { cancel, job, start } from "./state.js";
import { t } from "./strings.js";

export function Outcome() {
  const { phase, conversion, progress, error, downloads = [] } = job.value;
  const running = phase === "running";
  const words = running
    ? t.stages[progress?.stage === "verify" ? "verify" : "write"]
    : phase === "done" && downloads.length > 1
      ? t.downloadEach
      : t.phases[phase];
  return (
    <section class="card stack" aria-labelledby="convert-output">
      <h2 id="convert-output">{t.output}</h2>
      {conversion && (
        <ul class="converted">
          {conversion.files.map(({ name, bytes }, index) => (
            <li class="row">
              <span class="grow truncate">{name}</span>
              <span class="muted">{formatBytes(bytes)}</span>
              {downloads[index] && (
                <button
                  type="button"
                  class="small"
                  aria-label={`${t.download} ${name}`}
                  onClick={() => saveFile(name, downloads[index]!.contents)}
                >
                  <Download />
                  {t.download}
                </button>
              )}
            </li>
          ))}
        </ul>
      )}
      {conversion?.warnings.map((warning) => (
        <p class="notice warning" lang="en">
          {explainHere(warning)}
        </p>
      ))}
      {conversion && <Tensors tensors={conversion.tensors} />}
      {error && (
        <p class="notice error" role="alert">
          {error}
        </p>
      )}
      {running && <progress aria-label={words} max={progress?.total} value={progress?.done} />}
      <div class="row">
        <p class="grow small muted" role="status">
          {words}
        </p>
        <button
          type="button"
          class={running ? "" : "primary"}
          disabled={!conversion}
          onClick={ignoreDoubleClick(running ? cancel : start)}
        >
          {running ? t.cancel : t.convert}
        </button>
      </div>
    </section>
  );
}

function Tensors({ tensors }: Pick<Conversion, "tensors">) {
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
