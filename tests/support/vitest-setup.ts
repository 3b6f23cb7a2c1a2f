// What a browser and the site's build give the page, and Node.js 20 with happy-dom does not.
import "fake-indexeddb/auto";
import { vi } from "vitest";

// Stand-ins for the figures that the build asks the engine for (web/app/session/facts.ts).
vi.stubGlobal("ENGINE_FACTS", {
  cpuBytes: 2e9,
  chatDefaults: { temperature: 1, top_p: 0.5 },
  templates: ["chat", "world", "instruction", "flower"],
  thinkingModes: ["off", "quick", "full"],
  parameterRanges: {
    max_tokens: { min: 0, max: 1000, whole: true },
    temperature: { min: 0, max: 5, whole: false },
    top_p: { min: 0, max: 1, whole: false },
    top_k: { min: 0, max: 500, whole: true },
  },
  maxStops: 4,
  maxStopCharacters: 20,
  tuningLimits: { steps: 1000, batch: 16, rank: 64, length: 1024, fileBytes: 1e8 },
  fileSignatures: { weights: ["GGUF", "PK\\x03\\x04"], vocabulary: ["\\d+ '.*' \\d+"] },
  memory: {},
});

Map.groupBy ??= <Key, Item>(items: Iterable<Item>, keyOf: (item: Item, index: number) => Key) => {
  const groups = new Map<Key, Item[]>();
  for (const [index, item] of [...items].entries()) {
    const key = keyOf(item, index);
    groups.set(key, [...(groups.get(key) ?? []), item]);
  }
  return groups;
};

Promise.withResolvers ??= <Value>() => {
  const resolvers = {} as PromiseWithResolvers<Value>;
  resolvers.promise = new Promise((resolve, reject) => {
    Object.assign(resolvers, { resolve, reject });
  });
  return resolvers;
};
