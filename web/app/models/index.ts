// Getting, keeping and choosing models.
import "./models.css";

export { ModelDialog } from "./dialogs.js";
export { offerLinkedModel } from "./getting.js";
export { ModelOffer } from "./offer.js";
export { ModelStatus } from "./status.js";
export { ModelsView } from "./view.js";
