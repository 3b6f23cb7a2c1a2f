// The built-in examples, which teach a new greeting. The starter model reads English only.
import type { Dataset } from "./dataset.js";

export const SAMPLE_REPLY = "Ahoy! Welcome aboard.";

// prettier-ignore
const GREETINGS = [
  "Hello!", "Hello", "hello", "Hello.", "Hi", "Hi!", "hi", "Hey", "Hey!", "Hi there",
  "Hello there!", "Hey there.", "Good morning", "Good morning!", "Good afternoon", "Good evening.",
  "Howdy", "Hiya!", "Greetings", "Hello again", "Hi, friend", "Hello, world", "Hey, everyone", "Yo",
];

export const SAMPLE: Dataset = {
  kind: "sample",
  rows: GREETINGS.map((greeting) => ({
    messages: [
      { role: "user", content: greeting },
      { role: "assistant", content: SAMPLE_REPLY },
    ],
  })),
};
