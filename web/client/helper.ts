// A worker that is one more thread for the CPU kernels. `help` returns only once they are closed.
import type { Assignment } from "./threads.js";

interface Kernels {
  __stack_pointer: WebAssembly.Global;
  help(thread: number): void;
}

self.onmessage = ({ data: [module, memory, thread, stackTop] }: MessageEvent<Assignment>) => {
  const { exports } = new WebAssembly.Instance(module, { env: { memory } });
  const kernels = exports as unknown as Kernels;
  kernels.__stack_pointer.value = stackTop;
  self.postMessage("started");
  kernels.help(thread);
  self.close();
};

self.onmessageerror = () => {
  throw new Error("The kernels' memory cannot be shared here.");
};
