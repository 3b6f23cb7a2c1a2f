// Installs the service worker, and offers a new build of the site once it has all arrived.
import { strings } from "../i18n/index.js";
import { status } from "../session/index.js";
import { notify } from "../ui/index.js";

const t = strings({
  en: {
    updateReady: "A new version is ready.",
    update: "Update",
    otherTabs: "Close this site's other tabs, then update.",
  },
  zh: {
    updateReady: "新版本已就绪。",
    update: "更新",
    otherTabs: "请先关闭本站的其他标签页，再更新。",
  },
});

/** An installed app may stay open for weeks, and the browser looks only when a page is opened. */
const CHECK_MILLISECONDS = 60 * 60 * 1000;

let withdrawOffer: (() => void) | undefined;

export function startOffline(): void {
  // Where service workers are refused, the page works all the same while there is a network.
  register().catch((error: unknown) => console.info("The page will not work offline.", error));
}

async function register(): Promise<void> {
  const { serviceWorker } = navigator;
  await pythonHasArrived();
  const registration = await serviceWorker.register("service-worker.js");

  function offerOnceInstalled() {
    if (registration.waiting && registration.active) offer(registration, t.updateReady);
    registration.installing?.addEventListener("statechange", offerOnceInstalled, { once: true });
  }
  registration.addEventListener("updatefound", offerOnceInstalled);
  offerOnceInstalled();

  const check = () => registration.update().catch(() => undefined);
  setInterval(check, CHECK_MILLISECONDS);
  await check();
}

/** Installing any sooner would fetch the runtime a second time, beside the page's own request. */
function pythonHasArrived(): Promise<void> {
  const { promise, resolve } = Promise.withResolvers<void>();
  const unsubscribe = status.subscribe(({ phase }) => {
    if (phase !== "starting") resolve();
  });
  return promise.finally(unsubscribe);
}

/** Shows a notice with an Update button, in place of any earlier one. */
function offer(registration: ServiceWorkerRegistration, message: string): void {
  withdrawOffer?.();
  const action = { label: t.update, run: () => update(registration) };
  withdrawOffer = notify(message, { sticky: true, action });
}

/** Asks the waiting service worker to take over, which it does if no other tab is open. */
function update(registration: ServiceWorkerRegistration): void {
  const { waiting } = registration;
  if (!waiting) return location.reload();
  const { port1, port2 } = new MessageChannel();
  port1.onmessage = ({ data: isOnlyTab }) => {
    if (!isOnlyTab) offer(registration, t.otherTabs);
  };
  waiting.addEventListener("statechange", () => {
    if (waiting.state === "activated") location.reload();
  });
  waiting.postMessage("take-over", [port2]);
}
