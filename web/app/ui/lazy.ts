import { signal } from "@preact/signals";

/** A module that is fetched when `value` is first read. Its readers are drawn again on arrival. */
export interface Lazy<Module> {
  readonly value: Module | undefined;
  readonly failed: boolean;
}

export function lazy<Module>(load: () => Promise<Module>): Lazy<Module> {
  const module = signal<Module>();
  const failed = signal(false);
  let loading: Promise<unknown> | undefined;
  return {
    get value() {
      loading ??= load().then(
        (loaded) => (module.value = loaded),
        () => (failed.value = true),
      );
      return module.value;
    },
    get failed() {
      return failed.value;
    },
  };
}
