// Finding, downloading, opening and choosing models. This is what other features use of it.
import "./models.css";

export { applySetup, modelNameOf } from "./actions/activate.js";
export { MODEL_FILES } from "./actions/file-picker.js";
export { offerLinkedModel } from "./actions/links.js";
export { lookUp } from "./actions/open.js";
export { Entry, UseButton } from "./components/entry.js";
export { InUseFacts } from "./components/in-use-facts.js";
export { ModelOffer } from "./components/offer.js";
export { ModelStatus } from "./components/status.js";
export { TunedSystemNotice } from "./components/tuning-notices.js";
export { showOpenFailure } from "./dialog-state.js";
export { ModelDialog } from "./dialogs/model-dialog.js";
