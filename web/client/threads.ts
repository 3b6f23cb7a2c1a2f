// Starts the workers that help the CPU kernels. Python knows this module as `rwkv_web_threads`.

/** All that a helper is ever told. Its work comes through the memory. */
export type Assignment = [WebAssembly.Module, WebAssembly.Memory, thread: number, stackTop: number];

/**
 * The functions of that module.
 * @param site the URL of any file at the site's root
 */
export function threadsOf(site: string) {
  return {
    /** Threads share memory, which only a cross-origin isolated page may. */
    usableThreads: () => (globalThis.crossOriginIsolated ? navigator.hardwareConcurrency || 1 : 1),

    /** Resolves to whether it started. The kernels do without one that did not. */
    startHelper: (...assignment: Assignment) =>
      new Promise<boolean>((resolve) => {
        const helper = new Worker(new URL("rwkv-web-helper.js", site), { type: "module" });
        helper.onmessage = () => resolve(true);
        helper.onerror = (event) => {
          event.preventDefault();
          helper.terminate();
          resolve(false);
        };
        helper.postMessage(assignment);
      }).catch(() => false),
  };
}
