// Getting, keeping and choosing models.
import "./models.css";

export { ModelDropZone } from "./drop-zone.js";
export { ModelOffer } from "./offer.js";
export { ModelStatus } from "./status.js";
export { ModelsView } from "./view.js";
