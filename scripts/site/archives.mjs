// Zip files and wheels whose bytes depend on their contents alone.
import { createHash } from "node:crypto";
import { zipSync } from "fflate";

/**
 * A zip file, with a fixed date on every entry.
 * @param {Record<string, Uint8Array>} files
 */
export function zip(files) {
  return zipSync(files, { mtime: new Date(2020, 0, 1), level: 9 });
}

/**
 * A Python wheel: these files, and the RECORD that lists their hashes.
 * @param {Record<string, Uint8Array>} files everything but the RECORD
 * @param {string} distInfo the name of the wheel's `.dist-info` folder
 */
export function wheel(files, distInfo) {
  const record = Object.entries(files).map(([name, bytes]) => {
    const hash = createHash("sha256").update(bytes).digest("base64url");
    return `${name},sha256=${hash},${bytes.length}\n`;
  });
  record.push(`${distInfo}/RECORD,,\n`);
  return zip({ ...files, [`${distInfo}/RECORD`]: Buffer.from(record.join("")) });
}
