// A stored file that grows at its end, with the hash of what it holds. For the worker only.
import { createSHA256, type IHasher } from "hash-wasm";
import { fileHandle } from "./folders.js";
import { Problem, storageProblem } from "./problem.js";

/** `FileSystemSyncAccessHandle`, which TypeScript declares for workers alone. */
interface Access {
  getSize(): number;
  read(buffer: Uint8Array, options: { at: number }): number;
  write(buffer: Uint8Array, options: { at: number }): number;
  truncate(size: number): void;
  flush(): void;
  close(): void;
}

const SLICE_BYTES = 8 << 20;
const OPEN_ATTEMPTS = 20;

export const sleep = (milliseconds: number) => new Promise((go) => setTimeout(go, milliseconds));

export class PartialFile {
  size = 0;

  private constructor(
    private readonly access: Access,
    private readonly hasher?: IHasher,
  ) {}

  static async open(folder: string, index: number, hashed: boolean): Promise<PartialFile> {
    const hasher = hashed ? await createSHA256() : undefined;
    for (let attempt = 1; ; attempt++) {
      try {
        const handle: unknown = await fileHandle(folder, index, { create: true });
        const opener = handle as { createSyncAccessHandle(): Promise<Access> };
        return new PartialFile(await opener.createSyncAccessHandle(), hasher);
      } catch (error) {
        // A tab that was just closed may give up its Web Lock a moment before the file.
        if ((error as Error).name !== "NoModificationAllowedError") throw storageProblem(error);
        if (attempt === OPEN_ATTEMPTS) throw new Problem("busy");
        await sleep(250);
      }
    }
  }

  /** Takes in what an earlier attempt left, so that the hash covers those bytes as they lie. */
  async catchUp(signal: AbortSignal): Promise<void> {
    const stored = this.access.getSize();
    if (this.hasher && stored) {
      const slice = new Uint8Array(SLICE_BYTES);
      for (let at = 0; at < stored; at += SLICE_BYTES) {
        this.hasher.update(slice.subarray(0, this.access.read(slice, { at })));
        await sleep(0);
        signal.throwIfAborted();
      }
    }
    this.size = stored;
  }

  append(bytes: Uint8Array): void {
    try {
      // Some browsers report a full disk by a short count, and not by an exception.
      if (this.access.write(bytes, { at: this.size }) !== bytes.length) throw new Problem("full");
    } catch (error) {
      throw storageProblem(error);
    }
    this.hasher?.update(bytes);
    this.size += bytes.length;
  }

  clear(): void {
    this.access.truncate(0);
    this.hasher?.init();
    this.size = 0;
  }

  sha256(): string | undefined {
    return this.hasher?.digest();
  }

  close(): void {
    try {
      this.access.flush();
    } finally {
      this.access.close();
    }
  }
}
