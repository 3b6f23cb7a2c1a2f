import type { KernelTime, Profile } from "rwkv-web";
import { expect, test } from "vitest";
import { kernelTablesAsLines } from "./kernel-tables.js";

test("the copied tables have a tab between cells, and times in milliseconds", () => {
  const kernel = { name: "matvec", dispatches: 12, seconds: 0.0015, timeShare: 0.5 } as KernelTime;
  const decode = [{ ...kernel, bandwidthShare: 0.8 }];
  const profile = { decode, prefill: [kernel], timestamps: true, shapes: "" } as Profile;
  const rows = kernelTablesAsLines(profile).filter((line) => line.startsWith("matvec"));
  expect(rows).toEqual(["matvec\t12\t1.500\t50%\t80%", "matvec\t12\t1.500\t50%\t–"]);
});
