// Whether this page is asleep: frozen, or left and perhaps kept in the back-forward cache.

/** Fires "sleep" and "wake". It is made on first use, since a server may import the client. */
let events: EventTarget | undefined;
let isAsleep = false;

function pageEvents(): EventTarget {
  if (events) return events;
  events = new EventTarget();
  addEventListener("pagehide", () => setAsleep(true));
  addEventListener("pageshow", () => setAsleep(false));
  globalThis.document?.addEventListener("freeze", () => setAsleep(true));
  globalThis.document?.addEventListener("resume", () => setAsleep(false));
  return events;
}

function setAsleep(asleep: boolean): void {
  if (asleep === isAsleep) return;
  isAsleep = asleep;
  pageEvents().dispatchEvent(new Event(asleep ? "sleep" : "wake"));
}

/** Calls the listener at each such event, until the signal aborts. */
export function onPage(event: "sleep" | "wake", listener: () => void, signal: AbortSignal): void {
  pageEvents().addEventListener(event, listener, { signal });
}

export async function untilAwake(): Promise<void> {
  const target = pageEvents();
  if (isAsleep) await new Promise((wake) => target.addEventListener("wake", wake, { once: true }));
}
