#!/usr/bin/env node
// The npm package's command: `rwkv-web copy FOLDER` publishes the runtime for any bundler.
import fs from "node:fs";
import path from "node:path";
import { readRuntime } from "./runtime-files.js";

const USAGE = `usage: npx rwkv-web copy FOLDER

Copies the engine's runtime into a folder among your static files, such as public/rwkv.
The other commands, such as build and serve, belong to the Python package.`;

/** Lists what a copy wrote, so that the next one replaces those files and no others. */
const MANIFEST = "rwkv-web-runtime.json";

/** The files of an earlier copy. A name that leads out of the folder is passed over. */
function copiedBefore(folder: string): string[] {
  const manifest = path.join(folder, MANIFEST);
  if (!fs.existsSync(manifest)) return [];
  const names: string[] = JSON.parse(fs.readFileSync(manifest, "utf8")).files;
  return names.filter((name) => !path.relative(folder, path.join(folder, name)).startsWith(".."));
}

function copyRuntime(folder: string): void {
  const files = readRuntime();
  const previous = copiedBefore(folder);
  for (const name of files.keys()) {
    const file = path.join(folder, name);
    if (fs.existsSync(file) && !previous.includes(name)) {
      throw new Error(`${file} exists, and no earlier copy wrote it. Choose another folder.`);
    }
  }
  for (const name of previous) fs.rmSync(path.join(folder, name), { force: true });

  // The list comes first, so that a copy which was cut off can be run again.
  fs.mkdirSync(folder, { recursive: true });
  const manifest = { version: 1, files: [...files.keys()] };
  fs.writeFileSync(path.join(folder, MANIFEST), JSON.stringify(manifest, null, 2) + "\n");
  for (const [name, bytes] of files) {
    const file = path.join(folder, name);
    fs.mkdirSync(path.dirname(file), { recursive: true });
    fs.writeFileSync(file, bytes);
  }
  console.log(`Copied ${files.size} files to ${folder}. Give its URL to createEngine as baseUrl.`);
}

const words = process.argv.slice(2);
const [command, folder] = words;
if (words.includes("--help") || words.includes("-h")) {
  console.log(USAGE);
} else if (command !== "copy" || words.length !== 2 || !folder || folder.startsWith("-")) {
  console.error(USAGE);
  process.exitCode = 2;
} else {
  try {
    copyRuntime(folder);
  } catch (error) {
    console.error(`rwkv-web: ${error instanceof Error ? error.message : String(error)}`);
    process.exitCode = 1;
  }
}
