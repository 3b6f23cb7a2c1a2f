// Starts the workers that help the CPU kernels. Python knows this module as `rwkv_web_threads`.

/** The one message that a helper thread gets. Its work comes through the shared memory. */
export type Assignment = [WebAssembly.Module, WebAssembly.Memory, thread: number, stackTop: number];

/**
 * The functions of `rwkv_web_threads`.
 * @param site the URL of any file at the site's root
 */
export function threadsOf(site: string) {
  return {
    /** Threads share memory, which only a cross-origin isolated page may. */
    usableThreads: () => (globalThis.crossOriginIsolated ? navigator.hardwareConcurrency || 1 : 1),

    /** Starts a helper thread, and resolves to whether that worked. The kernels can do without. */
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
