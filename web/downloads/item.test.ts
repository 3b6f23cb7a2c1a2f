// @vitest-environment node
import { describe, expect, test } from "vitest";
import { hasSameFiles, isSameFile, type ItemFile, type ItemSpec, publicLink } from "./item.js";

const file = (facts: Partial<ItemFile>): ItemFile => ({
  name: "a",
  url: "https://host/a",
  bytes: 9,
  ...facts,
});
const elsewhere = "https://mirror/a";

describe("a stored file is the wanted one", () => {
  test.each<[string, Partial<ItemFile>, Partial<ItemFile>, boolean]>([
    ["by its hash, in any case", { sha256: "AB" }, { sha256: "ab", url: elsewhere }, true],
    ["not with another hash", { sha256: "ab" }, { sha256: "cd" }, false],
    ["not while its hash is unknown", {}, { sha256: "ab" }, false],
    ["by git's hash, at a later commit", { gitOid: "1" }, { gitOid: "1", url: elsewhere }, true],
    ["not when a config changed at one size", { gitOid: "1" }, { gitOid: "2" }, false],
    ["at the same commit, in a record with no git hash", {}, { gitOid: "1" }, true],
    ["not at a later commit, in such a record", {}, { gitOid: "1", url: elsewhere }, false],
    ["not with another size", {}, { bytes: 10 }, false],
    ["not with another ETag", { mark: "1" }, { mark: "2" }, false],
    ["whatever another server's ETag", { mark: "1" }, { mark: "2", url: elsewhere }, true],
  ])("%s", (_, stored, wanted, expected) => {
    expect(isSameFile(file(stored), file(wanted))).toBe(expected);
  });
});

test("files are matched by name, since two hubs list them in different orders", () => {
  const spec = (files: ItemFile[]): ItemSpec => ({ id: "", kind: "model", name: "", files });
  const a = file({ sha256: "1" });
  const b = file({ name: "b", sha256: "2" });
  expect(hasSameFiles(spec([a, b]), spec([b, a]))).toBe(true);
  expect(hasSameFiles(spec([a, b]), spec([a]))).toBe(false);
});

test("a public link has no password, query or fragment", () => {
  expect(publicLink("https://me:secret@host:8/a%20b.st?token=secret#secret")).toBe(
    "https://host:8/a%20b.st",
  );
  expect(publicLink("owner/repo/why?.st")).toBe("owner/repo/why?.st");
});
