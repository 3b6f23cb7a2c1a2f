import type { ErrorCode } from "./rwkv-web.js";

export class RwkvError extends Error {
  override readonly name = "RwkvError";
  readonly code: ErrorCode;

  constructor(code: ErrorCode, message: string) {
    super(message);
    this.code = code;
  }
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
