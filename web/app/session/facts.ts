// The engine's limits and defaults. The build asks it for them: scripts/site/engine_facts.py.
import type { Quant, TemplateOptions } from "rwkv-web";

declare const ENGINE_FACTS: {
  /** The most weights that the `cpu` back end accepts. */
  cpuBytes: number;
  chatDefaults: Record<string, unknown>;
  templates: NonNullable<TemplateOptions["template"]>[];
  thinkingModes: NonNullable<TemplateOptions["thinking"]>[];
  /** The numbers that each option of a request accepts. */
  parameterRanges: Record<string, { min: number; max: number; whole: boolean }>;
  maxStops: number;
  maxStopCharacters: number;
  tuningLimits: Record<"steps" | "batch" | "rank" | "length" | "fileBytes", number>;
  /** Regular expressions for the first bytes of each kind of file. */
  fileSignatures: Record<"weights" | "vocabulary", string[]>;
  /** What each model of the catalogue takes, by its name. */
  memory: Record<string, Record<Quant, number>>;
};

export const FACTS = ENGINE_FACTS;
