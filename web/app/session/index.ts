// The engine's life cycle: starting Python, loading a model, and recovering from failures.
export { reportFailure } from "./outcome.js";
export { python } from "./python.js";
export { site } from "./site.js";
export { startSession } from "./start.js";
export { engine, info, status, type Status } from "./state.js";
