/** A random id of 20 hex digits. `crypto.randomUUID` would not do: plain HTTP pages lack it. */
export function newId(): string {
  const bytes = crypto.getRandomValues(new Uint8Array(10));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
