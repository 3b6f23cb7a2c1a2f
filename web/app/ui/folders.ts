// Reading a folder that the user picks or drops. Only the files that lie directly in it are taken.

export interface GivenFiles {
  files: File[];
  /** The name of the folder that they came from, if they came from one. */
  folder?: string;
}

/** Opens the folder picker. Gives no files if it is cancelled. */
export function pickFolder(): Promise<GivenFiles> {
  const input = document.createElement("input");
  input.type = "file";
  input.webkitdirectory = true;
  return new Promise((resolve) => {
    input.onchange = input.oncancel = () => {
      const everything = [...(input.files ?? [])];
      const files = everything.filter((file) => file.webkitRelativePath.split("/").length === 2);
      resolve({ files, folder: everything[0]?.webkitRelativePath.split("/")[0] });
    };
    input.click();
  });
}

/** The files of a drop. Call it during the event, after which its items cannot be read. */
export async function readDrop(data: DataTransfer): Promise<GivenFiles> {
  const dropped = [...data.items]
    .filter((item) => item.kind === "file")
    .map((item) => ({ entry: item.webkitGetAsEntry(), file: item.getAsFile() }));
  const given: GivenFiles = { files: [] };
  for (const { entry, file } of dropped) {
    if (entry?.isDirectory) {
      given.folder ??= entry.name;
      given.files = given.files.concat(await filesIn(entry as FileSystemDirectoryEntry));
    } else if (file) {
      given.files.push(file);
    }
  }
  return given;
}

async function filesIn(folder: FileSystemDirectoryEntry): Promise<File[]> {
  const reader = folder.createReader();
  const files: File[] = [];
  // A reader gives its entries a batch at a time, and then an empty batch.
  for (;;) {
    const entries = await new Promise<FileSystemEntry[]>((resolve, reject) => {
      reader.readEntries(resolve, reject);
    });
    if (entries.length === 0) return files;
    for (const entry of entries.filter(({ isFile }) => isFile) as FileSystemFileEntry[]) {
      files.push(await new Promise((resolve, reject) => entry.file(resolve, reject)));
    }
  }
}
