import { signal } from "@preact/signals";

/** Code that is fetched on first use. A component that reads it is rendered again when it arrives. */
export interface Lazy<Module> {
  /** Undefined until it has arrived. Reading this starts the fetch. */
  readonly value: Module | undefined;
  readonly failed: boolean;
}

/** `lazy(() => import("./maths.js"))` */
export function lazy<Module>(load: () => Promise<Module>): Lazy<Module> {
  const module = signal<Module>();
  const failed = signal(false);
  let started = false;

  async function fetchModule() {
    started = true;
    try {
      module.value = await load();
    } catch {
      failed.value = true;
    }
  }

  return {
    get value() {
      if (!started) void fetchModule();
      return module.value;
    },
    get failed() {
      return failed.value;
    },
  };
}
