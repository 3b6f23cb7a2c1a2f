import { ModelOffer } from "../../models/index.js";
import { isStarter } from "../../session/description.js";
import { info } from "../../session/index.js";
import { send } from "../actions.js";
import { takeAttachments } from "../documents/attachments.js";
import { t } from "../strings.js";

/** First messages to try on the starter model. It reads only English, so they are not translated. */
const OPENERS = ["Hello!", "My name is Ada."];

/** What a new chat shows before its first message. */
export function Welcome() {
  return (
    <div class="scroller">
      <div class="welcome">
        <div class="stack">
          <h2>{t.welcome}</h2>
          <p class="muted">{t.privacy}</p>
        </div>
        {isStarter(info.value) && (
          <div class="stack">
            <p class="small">{t.starter}</p>
            <div class="row openers" lang="en">
              {OPENERS.map((text) => (
                <button type="button" onClick={() => send(text, takeAttachments(""))}>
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
