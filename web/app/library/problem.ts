// Why a file could not be found, fetched or kept. The page has the words for each kind.

export type ProblemKind =
  | "address" // What was typed is no URL, link or repository.
  | "network"
  | "missing"
  | "no-repository"
  | "gated"
  | "rate" // Its subject is the seconds to wait.
  | "server"
  | "html"
  | "size"
  | "hash"
  | "unreadable" // A picked file has moved or changed.
  | "evicted" // A stored file is no longer there.
  | "busy" // Another tab is writing it.
  | "full"
  | "refused";

export class Problem extends Error {
  /** @param subject the file, host or repository that it concerns */
  constructor(
    readonly kind: ProblemKind,
    readonly subject = "",
  ) {
    super(`${kind}: ${subject}`);
  }
}

export function isProblem(error: unknown, ...kinds: ProblemKind[]): error is Problem {
  return error instanceof Problem && kinds.includes(error.kind);
}

export function storageProblem(error: unknown): Problem {
  if (error instanceof Problem) return error;
  const full = error instanceof DOMException && error.name === "QuotaExceededError";
  return new Problem(full ? "full" : "refused");
}
