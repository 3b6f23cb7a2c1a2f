import { expect, test } from "vitest";
import { device, proposeQuant, smallerQuant } from "./memory.js";

const MEMORY = { none: 400, int8: 220, nf4: 130, sf4: 130 };

test.each([
  [400, "none"],
  [399, "int8"],
  [200, "nf4"],
  [1, "nf4"],
])("a budget of %i bytes is proposed %s", (budget, quant) => {
  device.value = { processor: "", onGpu: true, emulated: false, budget };
  expect(proposeQuant(MEMORY)).toBe(quant);
});

test("a smaller quantisation is offered only while there is one", () => {
  expect(smallerQuant(MEMORY, "none")).toBe("int8");
  expect(smallerQuant(MEMORY, "nf4")).toBeUndefined();
});
