// The only GPU work that JavaScript does: it replays the dispatches that Python planned.
// Encoding them from Python costs twenty times as much.

/** @typedef {[pipeline: GPUComputePipeline, group: GPUBindGroup, x: number, y: number]} Command */
/** @typedef {[buffer: GPUBuffer, offset: number, size: number]} Span */
/** @typedef {{ getBuffer(type: "u8"): { data: Uint8Array<ArrayBuffer>, release(): void } }} PyBytes */

/**
 * Use a Python array's memory without a copy. The view must not outlive the call: the heap may move.
 * @param {PyBytes} array
 * @param {(bytes: Uint8Array<ArrayBuffer>) => void} use
 */
function borrow(array, use) {
  const view = array.getBuffer("u8");
  try {
    use(view.data);
  } finally {
    view.release();
  }
}

/**
 * @param {GPUCommandEncoder} encoder
 * @param {Command[]} commands
 * @param {GPUComputePassDescriptor} [descriptor]
 */
function addPass(encoder, commands, descriptor) {
  const pass = encoder.beginComputePass(descriptor);
  for (const [pipeline, group, x, y] of commands) {
    pass.setPipeline(pipeline);
    pass.setBindGroup(0, group);
    pass.dispatchWorkgroups(x, y);
  }
  pass.end();
}

/** A device's queue, with the error scopes that catch its failures. */
export class Queue {
  /** Why the device was lost, once it is. @type {string | undefined} */
  lost = undefined;

  /** @param {GPUDevice} device */
  constructor(device) {
    this.device = device;
    void device.lost.then((info) => (this.lost = info.message || info.reason));
    this.#watch();
  }

  /**
   * Note a loss that showed before `device.lost` told of it, and return the first reason known.
   * @param {string} reason
   */
  noteLost(reason) {
    this.lost ??= reason;
    return this.lost;
  }

  // Errors arrive late, so two scopes are always open, and each run empties them.
  #watch() {
    this.device.pushErrorScope("validation");
    this.device.pushErrorScope("out-of-memory");
  }

  /**
   * The first error since the last call, if there was one.
   * @returns {Promise<[kind: string, message: string] | undefined>}
   */
  async failure() {
    const scopes = [this.device.popErrorScope(), this.device.popErrorScope()];
    this.#watch();
    const [memory, validation] = await Promise.all(scopes.map((scope) => scope.catch(() => null)));
    if (memory) return ["memory", memory.message];
    return validation ? ["validation", validation.message] : undefined;
  }

  /** @param {GPUBuffer} buffer @param {number} offset @param {PyBytes} data */
  write(buffer, offset, data) {
    borrow(data, (bytes) => this.device.queue.writeBuffer(buffer, offset, bytes));
  }

  /**
   * @param {Command[]} commands
   * @param {[...Span, target: GPUBuffer, at: number][]} copies each repeat copies to after the last
   */
  encode(commands, copies, repeats = 1) {
    const encoder = this.device.createCommandEncoder();
    const stride = copies.reduce((sum, copy) => sum + copy[2], 0);
    for (let repeat = 0; repeat < repeats; repeat++) {
      addPass(encoder, commands);
      for (const [source, offset, size, target, at] of copies) {
        encoder.copyBufferToBuffer(source, offset, target, at + repeat * stride, size);
      }
    }
    return encoder;
  }

  /** @param {[...Span, target: GPUBuffer, at: number][]} copies */
  copy(copies) {
    this.device.queue.submit([this.encode([], copies).finish()]);
  }

  /** @param {Command[][]} passes @param {GPUQuerySet} querySet @param {GPUBuffer} ticks */
  submitTimed(passes, querySet, ticks) {
    const encoder = this.device.createCommandEncoder();
    for (const [n, commands] of passes.entries()) {
      const ends = { beginningOfPassWriteIndex: 2 * n, endOfPassWriteIndex: 2 * n + 1 };
      addPass(encoder, commands, { timestampWrites: { querySet, ...ends } });
    }
    encoder.resolveQuerySet(querySet, 0, 2 * passes.length, ticks, 0);
    this.device.queue.submit([encoder.finish()]);
  }

  /**
   * Firefox looks for finished work on a 100 ms timer, and at every submit. So submit nothing,
   * about once a millisecond; faster can hang its GPU process.
   * @param {GPUBuffer} staging
   * @param {number} size
   */
  async map(staging, size) {
    const needsPolling = navigator.userAgent.includes("Firefox");
    const poller = needsPolling ? setInterval(() => this.device.queue.submit([]), 1) : undefined;
    try {
      await staging.mapAsync(GPUMapMode.READ, 0, size);
    } finally {
      clearInterval(poller);
    }
  }
}

/** Commands and the copies of their results, which can be submitted again and again. */
export class Recording {
  /** @type {GPUCommandBuffer | undefined} */
  #next = undefined;
  #runs = 0;
  /** @type {Promise<void>} */
  #mapped = Promise.resolve();

  /**
   * @param {Queue} queue
   * @param {Command[]} commands
   * @param {[...Span, target: GPUBuffer, at: number][]} copies
   * @param {GPUBuffer} staging
   * @param {number} maxRepeats
   */
  constructor(queue, commands, copies, staging, maxRepeats) {
    this.queue = queue;
    this.commands = commands;
    this.copies = copies;
    this.staging = staging;
    this.maxRepeats = maxRepeats;
  }

  #encode(repeats = 1) {
    const encoder = this.queue.encode(this.commands, this.copies, repeats);
    // Mapping waits only for work that uses the buffer.
    if (this.copies.length === 0) encoder.clearBuffer(this.staging);
    return encoder.finish();
  }

  /** @param {number} repeats */
  submit(repeats) {
    this.queue.device.queue.submit([this.#next ?? this.#encode(repeats)]);
    this.#next = undefined;
  }

  /**
   * Fill `out` with the read-back, or say what went wrong.
   * @param {PyBytes} out
   * @param {number} size
   * @returns {Promise<[kind: string, message: string] | undefined>}
   */
  async read(out, size) {
    const { queue, staging } = this;
    this.#mapped = queue.map(staging, size || 4);
    const failure = queue.failure(); // after the map, or its error would fail the next run
    // What ran twice will run again: encode it while the GPU is busy.
    if (++this.#runs > 1 && this.maxRepeats === 1) this.#next = this.#encode();
    try {
      await this.#mapped;
      borrow(out, (bytes) => bytes.set(new Uint8Array(staging.getMappedRange(0, size))));
      staging.unmap();
    } catch (error) {
      return (await failure) ?? ["lost", queue.noteLost(String(error))];
    }
    return (await failure) ?? (queue.lost === undefined ? undefined : ["lost", queue.lost]);
  }

  destroy() {
    const destroy = () => this.staging.destroy();
    void this.#mapped.then(destroy, destroy);
  }
}
