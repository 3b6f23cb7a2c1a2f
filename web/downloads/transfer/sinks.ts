// Where a file's bytes go as they arrive, with the hash of them so far. For the worker only.
import { createSHA256, type IHasher } from "hash-wasm";
import { DownloadError, storageError } from "../errors.js";
import { sleep } from "../http/retry.js";
import { fileHandle } from "../storage/files.js";

/** Files are read in slices of this size. WebKit's `stream()` reads ahead without limit. */
export const SLICE_BYTES = 8 << 20;
const OPEN_ATTEMPTS = 20;
const OPEN_PAUSE_MILLISECONDS = 250;

/** Counts and hashes bytes, and keeps none of them. */
export class Sink {
  size = 0;

  constructor(private readonly hasher?: IHasher) {}

  append(bytes: Uint8Array): void {
    this.hasher?.update(bytes);
    this.size += bytes.length;
  }

  clear(): void {
    this.hasher?.init();
    this.size = 0;
  }

  /** Ends the hashing. Only `clear` may follow. */
  digest(): string | undefined {
    return this.hasher?.digest();
  }

  close(): void {}
}

export async function openHashingSink(): Promise<Sink> {
  return new Sink(await createSHA256());
}

/** `FileSystemSyncAccessHandle`, which TypeScript declares for workers alone. */
interface AccessHandle {
  getSize(): number;
  read(buffer: Uint8Array, options: { at: number }): number;
  write(buffer: Uint8Array, options: { at: number }): number;
  truncate(size: number): void;
  flush(): void;
  close(): void;
}

/** A stored file that grows at its end. */
export class FileSink extends Sink {
  private constructor(
    private readonly access: AccessHandle,
    hasher?: IHasher,
  ) {
    super(hasher);
  }

  /** Goes on from what an earlier download left. Those bytes are hashed as they lie on the disk. */
  static async open(folder: string, index: number, isHashed: boolean, signal: AbortSignal) {
    const hasher = isHashed ? await createSHA256() : undefined;
    const access = await openAccessHandle(folder, index);
    const sink = new FileSink(access, hasher);
    try {
      if (hasher) await hashStoredBytes(access, hasher, signal);
    } catch (error) {
      sink.close();
      throw error;
    }
    sink.size = access.getSize();
    return sink;
  }

  override append(bytes: Uint8Array): void {
    let written: number;
    try {
      written = this.access.write(bytes, { at: this.size });
    } catch (error) {
      throw storageError(error);
    }
    // Some browsers report a full disk by a short count, and not by an exception.
    if (written !== bytes.length) throw new DownloadError("storage-full", {});
    super.append(bytes);
  }

  override clear(): void {
    this.access.truncate(0);
    super.clear();
  }

  override close(): void {
    try {
      this.access.flush();
    } finally {
      this.access.close();
    }
  }
}

async function openAccessHandle(folder: string, index: number): Promise<AccessHandle> {
  for (let attempt = 0; attempt < OPEN_ATTEMPTS; attempt++) {
    try {
      const handle: unknown = await fileHandle(folder, index, { create: true });
      const file = handle as { createSyncAccessHandle(): Promise<AccessHandle> };
      return await file.createSyncAccessHandle();
    } catch (error) {
      // A tab that was just closed may give up its Web Lock a moment before the file.
      if ((error as Error).name !== "NoModificationAllowedError") throw storageError(error);
      await sleep(OPEN_PAUSE_MILLISECONDS);
    }
  }
  throw new DownloadError("busy", {});
}

async function hashStoredBytes(access: AccessHandle, hasher: IHasher, signal: AbortSignal) {
  const size = access.getSize();
  const slice = new Uint8Array(Math.min(size, SLICE_BYTES));
  for (let at = 0; at < size; at += SLICE_BYTES) {
    const count = access.read(slice, { at });
    hasher.update(slice.subarray(0, count));
    await sleep(0, signal); // Lets the message that aborts the job arrive.
  }
}
