// The models that can be had by name. Python reads the same file.
import data from "../../../py/rwkv_web/data/catalogue.json";

export interface CatalogueEntry {
  name: string;
  title: string;
  type: string;
  /** Whether it may be the one-click offer. */
  recommended: boolean;
  repo: string;
  modelscope_repo: string;
  revision: string;
  path: string;
  bytes: number;
  sha256?: string;
  parameters: number;
}

/** The addresses that stand for the two hubs. */
export interface Hubs {
  /** Where Hugging Face's links lead: Hugging Face, a mirror of it, or ModelScope. */
  hub: string;
  /** Where a name that starts with `modelscope:` leads. */
  modelScope: string;
}

export const DEFAULT_HUBS: Hubs = { hub: data.hub, modelScope: data.modelscope };
export const CATALOGUE: readonly CatalogueEntry[] = data.models;

export function entryTitle({ title, type }: CatalogueEntry): string {
  return `${title} (${type})`;
}

/** The name that a repository of the catalogue has on ModelScope. */
export function modelScopeRepo(repo: string): string | undefined {
  return CATALOGUE.find((entry) => entry.repo === repo)?.modelscope_repo;
}
