// The models that the page offers by name. The command line reads the same file.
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

export const DEFAULT_HUB: string = data.hub;
export const MODELSCOPE: string = data.modelscope;
export const CATALOGUE: readonly CatalogueEntry[] = data.models;

export function entryTitle({ title, type }: CatalogueEntry): string {
  return `${title} (${type})`;
}
