// Where the bytes lie: `rwkv-web/{folder}/{number of the file}` in the origin's private file system.

export async function libraryFolder(): Promise<FileSystemDirectoryHandle> {
  const root = await navigator.storage.getDirectory();
  return root.getDirectoryHandle("rwkv-web", { create: true });
}

/** Files are numbered, since a name from elsewhere may be one that the file system refuses. */
export async function fileHandle(
  folder: string,
  index: number,
  options?: { create: boolean },
): Promise<FileSystemFileHandle> {
  const directory = await (await libraryFolder()).getDirectoryHandle(folder, options);
  return directory.getFileHandle(String(index), options);
}
