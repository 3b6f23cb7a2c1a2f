// The media type of a stored `File`, which says where the file lies. It is the one field of a
// `File` that is free for this and reaches a worker. `web/client/stored-files.ts` reads it there.

export interface FileLocation {
  folder: string;
  index: number;
}

const STORED_TYPE = /^application\/octet-stream;rwkv-web-file=([\w-]+)\.(\d+)$/;

export function typeAt({ folder, index }: FileLocation): string {
  return `application/octet-stream;rwkv-web-file=${folder}.${index}`;
}

/** Undefined for a Blob that did not come from the library. */
export function locationOf(blob: Blob): FileLocation | undefined {
  const match = STORED_TYPE.exec(blob.type);
  return match ? { folder: match[1]!, index: Number(match[2]) } : undefined;
}
