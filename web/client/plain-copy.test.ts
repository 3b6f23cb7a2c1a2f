import { expect, test, vi } from "vitest";
import { plainCopy, snapshotOptions } from "./plain-copy.js";

vi.stubGlobal("COPY_LIMITS", { depth: 5, entries: 3 });

test("objects become Maps, whatever their keys and however they are wrapped", () => {
  const options = new Proxy({ schema: { constructor: [1, null] } }, {});
  const schema = new Map([["constructor", [1, null]]]);
  expect(plainCopy(options)).toEqual(new Map([["schema", schema]]));
});

test("typed arrays are left for postMessage to copy", () => {
  const tokens = Uint32Array.of(1, 2, 3, 4);
  expect(plainCopy(tokens)).toBe(tokens);
});

test("a snapshot does not change with the caller's typed arrays", () => {
  const tokens = Uint32Array.of(1, 2);
  const snapshot = snapshotOptions({ tokens });
  tokens.fill(9);
  expect([...(snapshot.get("tokens") as Uint32Array)]).toEqual([1, 2]);
});

const circle: unknown[] = [];
circle.push(circle);

test.each([
  [circle, "stop holds itself"],
  [[1, 2, 3, 4], "stop has more than 3 entries"],
  [{ inner: () => 1 }, "stop must be plain data, not Function"],
  [Promise.resolve(), "await it"],
  [Symbol("odd"), "not Symbol"],
])("what cannot be sent is refused by its option's name (%#)", (stop, message) => {
  expect(() => plainCopy({ stop })).toThrow(message);
});
