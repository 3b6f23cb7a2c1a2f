import { expect, test } from "vitest";
import { exportSettings, importSettings } from "../options/reply-options.js";
import { behaviourKey, FORMAT, VERSION } from "./file-format.js";

const FILE = { format: FORMAT, version: VERSION, name: "Poet" };

test.each([{}, { temperature: 0.5 }, { stop: "\n" }, { seed: null, unknown: 1 }])(
  "a file with the settings %j is the same as the assistant that it was imported as",
  (defaults) => {
    importSettings("poet", defaults);
    const exported = { ...FILE, system: "", defaults: exportSettings("poet") };
    expect(behaviourKey(exported)).toBe(behaviourKey({ ...FILE, defaults }));
    expect(behaviourKey(exported)).not.toBe(behaviourKey({ ...FILE, defaults: { top_k: 3 } }));
  },
);
