// The licences of everything that the site carries, in one text file.
import fs from "node:fs";
import path from "node:path";
import { strFromU8, unzipSync } from "fflate";
import { bundledPackages } from "./bundles.mjs";
import { download, PINS } from "./downloads.mjs";
import { read, ROOT } from "./files.mjs";

const SEPARATOR = "=".repeat(80);

/** @param {import("./files.mjs").Site} site */
export async function addNotices(site) {
  const sections = [read("NOTICE").toString()];
  for (const folder of [...bundledPackages].sort()) sections.push(npmNotice(folder));
  for (const pin of [PINS.numpy, PINS.micropip]) sections.push(await wheelNotice(pin));
  site.set("LICENSE.txt", read("LICENSE"));
  site.set("THIRD-PARTY-NOTICES.txt", Buffer.from(sections.join(`\n${SEPARATOR}\n`)));
}

/**
 * An npm package's name, version and licence texts.
 * @param {string} folder
 */
function npmNotice(folder) {
  const { name, version, license } = JSON.parse(read(`${folder}/package.json`).toString());
  const texts = fs
    .readdirSync(path.join(ROOT, folder))
    .filter((file) => /^(licen[cs]e|notice|copying)/i.test(file))
    .map((file) => read(`${folder}/${file}`).toString());
  return [`${name} ${version} (${license})\n`, ...texts].join("\n");
}

/**
 * A wheel's name, version and licence texts.
 * @param {import("./downloads.mjs").Pin} pin
 */
async function wheelNotice(pin) {
  const texts = unzipSync(await download(pin), {
    filter: ({ name }) => /\.dist-info\/licenses\/.*[^/]$/.test(name),
  });
  const parts = Object.entries(texts).map(([name, text]) => `--- ${name}\n${strFromU8(text)}`);
  return [`${pin.name} ${pin.version}\n`, ...parts].join("\n");
}
