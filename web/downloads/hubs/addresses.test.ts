// @vitest-environment node
import { expect, test } from "vitest";
import { hubAddress, hubFileUrl, type HubLocation, parseLocation } from "./addresses.js";

const hubs = { hub: "https://mirror.test/hf", modelScope: "https://modelscope.cn" };
const inRepository = { hub: hubs.hub, repo: "owner/repo", revision: "main" };

test.each([
  ["  owner/repo/a b/one.st ", "a b/one.st"],
  ["https://huggingface.co/owner/repo/blob/main/a%20b/one.st", "a b/one.st"],
  ["HF.co/owner/repo/resolve/main/a%20b/one.st?download=true", "a b/one.st"],
  ["https://hf-mirror.com/owner/repo/blob/main/100%.st", "100%.st"],
  ["https://huggingface.co/owner/repo/tree/main/a%20b/", "a b"],
  ["https://mirror.test/hf/owner/repo/raw/main/one.st#top", "one.st"],
  ["https://huggingface.co/owner/repo", ""],
])("%s leads to the hub that is set", (typed, path) => {
  expect(parseLocation(typed, hubs)).toEqual({ ...inRepository, path });
});

test("a link to ModelScope stays there", () => {
  const link = "https://modelscope.cn/models/owner/repo/file/view/master/a%2Fone.st?status=2";
  const location = parseLocation(link, hubs) as HubLocation;
  expect(hubFileUrl(location)).toBe(
    "https://modelscope.cn/models/owner/repo/resolve/master/a/one.st",
  );
});

test("a catalogue name has another owner and branch on ModelScope", () => {
  const location = parseLocation("ModelScope:G1-0.4b-q8", hubs) as HubLocation;
  expect(hubFileUrl(location)).toMatch(
    /^https:\/\/modelscope\.cn\/models\/RWKV\/rwkv-mobile-models\/resolve\/master\//,
  );
});

test("any other URL is a file's own", () => {
  expect(parseLocation("example.org/a/b?c#d", hubs)).toEqual({ url: "https://example.org/a/b?c" });
});

test.each(["", "<b>my model</b>", "datasets/owner", "a/b".repeat(2000)])(
  "%.20s is refused",
  (text) => {
    expect(() => parseLocation(text, hubs)).toThrow(
      expect.objectContaining({ reason: "bad-address" }),
    );
  },
);

test("a hub's address is tidied", () => {
  expect(hubAddress(" mirror.test/hf/ ")).toBe("https://mirror.test/hf");
  expect(hubAddress("https://modelscope.cn/models/")).toBe("https://modelscope.cn");
  expect(hubAddress("ftp://nowhere")).toBeUndefined();
});
