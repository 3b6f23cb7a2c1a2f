import type { ErrorCode, ErrorFields, ErrorReason, MessagePart } from "./rwkv-web.js";

/** The error of every failure but an abort. `rwkv-web.d.ts` describes its fields. */
export class RwkvError extends Error {
  override readonly name = "RwkvError";
  readonly code: ErrorCode;
  readonly reason: ErrorReason | null;
  readonly details: Readonly<Record<string, string | number>>;
  readonly parts: readonly MessagePart[];

  constructor(code: ErrorCode, message: string, fields: ErrorFields = {}) {
    super(message);
    this.code = code;
    this.reason = fields.reason ?? null;
    this.details = fields.details ?? {};
    this.parts = fields.parts ?? [message];
  }
}

/** The message of anything that was thrown. */
export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
