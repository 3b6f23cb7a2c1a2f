/** A random id of 20 hex digits. `crypto.randomUUID` is missing on plain HTTP, where the page runs too. */
export function newId(): string {
  const bytes = crypto.getRandomValues(new Uint8Array(10));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
