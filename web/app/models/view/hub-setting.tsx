import { useId, useState } from "preact/hooks";
import {
  DEFAULT_HUBS,
  hubAddress,
  isClosedMirror,
  isModelScope,
} from "../../../downloads/index.js";
import { hub, modelScope } from "../../library/index.js";
import { t } from "../strings.js";

/** The folded form that sets which hub models are downloaded from. */
export function HubSetting() {
  const [typed, setTyped] = useState<string>();
  const [refusal, setRefusal] = useState<"hubInvalid" | "hubClosed">();
  const id = useId();

  function save(event: Event) {
    event.preventDefault();
    const address = hubAddress((typed ?? hub.value).trim() || DEFAULT_HUBS.hub);
    if (!address) return setRefusal("hubInvalid");
    if (isClosedMirror(address)) return setRefusal("hubClosed");
    setRefusal(undefined);
    setTyped(undefined);
    if (isModelScope(address)) modelScope.value = address;
    hub.value = address;
  }

  return (
    <details class="more">
      <summary>{t.hubSummary(new URL(hub.value).host)}</summary>
      <form class="field" onSubmit={save}>
        <label for={id}>{t.hub}</label>
        <div class="row">
          <input
            id={id}
            class="grow"
            inputMode="url"
            autocapitalize="off"
            spellcheck={false}
            placeholder={DEFAULT_HUBS.hub}
            aria-describedby={`${id}-hint`}
            aria-invalid={refusal !== undefined}
            value={typed ?? hub.value}
            onInput={(event) => setTyped(event.currentTarget.value)}
          />
          <button type="submit">{t.save}</button>
        </div>
        <small id={`${id}-hint`}>{t.hubHint}</small>
        {refusal && (
          <p class="notice error" role="alert">
            {t[refusal]}
          </p>
        )}
      </form>
    </details>
  );
}
