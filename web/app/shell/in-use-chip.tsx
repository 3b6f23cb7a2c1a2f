// The top bar's line on what is in use, which opens to show it in full.
import { ScrollText } from "lucide-preact";
import { useId, useRef } from "preact/hooks";
import { InUseFacts } from "../models/index.js";
import { inUse } from "../options/in-use.js";
import { additionsOf, BACKEND_NAMES } from "../session/description.js";
import { info, status } from "../session/index.js";
import { t } from "./strings.js";

/** `chatSystem` is the system prompt of the chat that is shown, if one is. */
export function InUseChip({ chatSystem }: { chatSystem?: string }) {
  const id = useId();
  const details = useRef<HTMLDivElement>(null);
  const model = info.value;
  if (!inUse.value || !model) {
    return (
      <a class="button quiet small model-chip" href="#/models">
        {status.value.phase === "failed" ? t.noModel : t.loading}
      </a>
    );
  }

  const { assistantId, setup, title } = inUse.value;
  const system = chatSystem ?? inUse.value.system;
  const additionCount = additionsOf(setup).length;
  const close = () => details.current?.hidePopover();
  return (
    <>
      <button type="button" class="quiet small model-chip" popovertarget={id}>
        <span class="truncate">{title}</span>
        {/* A phone has room for little more than the model's name. */}
        {additionCount > 0 && (
          <span class="narrow-only" aria-hidden="true">
            +{additionCount}
          </span>
        )}
        {system.trim() && (
          <span class="system-mark" title={t.hasSystem}>
            <ScrollText />
            <span class="visually-hidden">{t.hasSystem}</span>
          </span>
        )}
        <span class={model.backend === "cpu" ? "badge warning" : "badge accent"}>
          {BACKEND_NAMES[model.backend]}
        </span>
      </button>
      <div ref={details} id={id} class="in-use-details" popover="auto">
        <div class="stack">
          <InUseFacts assistantId={assistantId} setup={setup} system={system} />
          <p class="small muted">{t.runsOn(BACKEND_NAMES[model.backend], model.device)}</p>
          <div class="row end">
            <a class="button small" href="#/settings" onClick={close}>
              {t.settings}
            </a>
            <a class="button small" href="#/models" onClick={close}>
              {t.models}
            </a>
          </div>
        </div>
      </div>
    </>
  );
}
