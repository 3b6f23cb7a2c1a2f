import { ModelOffer } from "../../models/index.js";
import { isStarter } from "../../session/model-title.js";
import { info } from "../../session/index.js";
import { send } from "../actions.js";
import { takeAttached } from "../documents/attachments.js";
import { t } from "../strings.js";

/** The starter model reads English only, so these are not translated. */
const OPENERS = ["Hello!", "My name is Ada."];

export function Welcome() {
  const starter = isStarter(info.value);
  return (
    <div class="scroller">
      <div class="welcome">
        <div class="stack">
          <h2>{t.welcome}</h2>
          <p class="muted">{t.privacy}</p>
        </div>
        {starter && (
          <div class="stack">
            <p class="small">{t.starter}</p>
            <div class="row openers" lang="en">
              {OPENERS.map((text) => (
                <button type="button" onClick={() => send(text, takeAttached(""))}>
                  {text}
                </button>
              ))}
            </div>
          </div>
        )}
        <ModelOffer />
      </div>
    </div>
  );
}
