import { status } from "../session/index.js";

export const ModelsView = () => null;
export const ModelStatus = () => status.value.error?.message ?? null;
export const ModelOffer = () => null;
export const ModelDropZone = () => null;
