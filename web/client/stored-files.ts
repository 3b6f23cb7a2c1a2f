// Reads the library's files straight into Python's heap. For the worker only.
//
// A Blob's bytes come from another process, through a pipe and a new buffer for each slice. A file
// in the origin private file system can instead be read with one system call.
import { locationOf } from "../downloads/storage/file-type.js";
import { fileHandle } from "../downloads/storage/files.js";

/** A NumPy array of bytes, as Pyodide passes it. */
interface PyBytes {
  getBuffer(type: "u8"): { data: Uint8Array; release(): void };
}

/** `FileSystemSyncAccessHandle`, which TypeScript declares for workers alone. */
interface AccessHandle {
  getSize(): number;
  read(buffer: Uint8Array, options: { at: number }): number;
  close(): void;
}

interface SyncFileHandle {
  createSyncAccessHandle(options: { mode: "read-only" }): Promise<AccessHandle>;
}

/**
 * Direct access to a Blob's file, if that is one of the library's. While it is open the file cannot
 * be deleted, and in some browsers no other tab can open it. That tab then reads its Blob.
 */
export class DirectReader {
  #access?: AccessHandle;
  #isClosed = false;

  constructor(private readonly blob: Blob) {}

  /** Does nothing if the browser refuses. */
  async open(): Promise<void> {
    const location = locationOf(this.blob);
    if (!location) return;
    let access: AccessHandle;
    try {
      const handle: unknown = await fileHandle(location.folder, location.index);
      access = await (handle as SyncFileHandle).createSyncAccessHandle({ mode: "read-only" });
    } catch {
      return;
    }
    // `close` may have been called meanwhile, and a slice of a stored file may bear its type.
    if (this.#isClosed || access.getSize() !== this.blob.size) access.close();
    else this.#access = access;
  }

  /** Fills the array from this offset on, and says whether it could. */
  readInto(array: PyBytes, offset: number): boolean {
    if (!this.#access) return false;
    const view = array.getBuffer("u8");
    try {
      return this.#access.read(view.data, { at: offset }) === view.data.length;
    } catch {
      return false;
    } finally {
      view.release();
    }
  }

  close(): void {
    this.#isClosed = true;
    this.#access?.close();
    this.#access = undefined;
  }
}
