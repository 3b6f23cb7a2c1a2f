import { Menu } from "lucide-preact";
import { useEffect, useErrorBoundary, useLayoutEffect, useRef, useState } from "preact/hooks";
import { assistantName } from "../session/assistant-name.js";
import { currentChat } from "../chat/actions.js";
import { ChatMenu } from "../chat/components/chat-menu.js";
import { ChatView } from "../chat/components/chat-view.js";
import { t as chatWords } from "../chat/strings.js";
import { joinDetails } from "../i18n/format.js";
import { ModelDialog, offerLinkedModel } from "../models/index.js";
import { DropZone } from "./drop-zone.js";
import { info, site, status } from "../session/index.js";
import { activeAssistantId } from "../storage/assistant-settings.js";
import { IconButton, Toasts } from "../ui/index.js";
import { modelTitle } from "../session/model-title.js";
import { route } from "../ui/route.js";
import { Sidebar } from "./sidebar.js";
import { t } from "./strings.js";
import { VIEWS } from "./views.js";
import "./shell.css";

export function App() {
  const view = VIEWS.find(({ name }) => name === route.value.view);
  const siteTitle = site.value.title || "rwkv-web";
  const title = view ? t[view.name] : currentChat.value?.title;
  const main = useRef<HTMLElement>(null);
  const [drawerOpen, setDrawerOpen] = useDrawer();
  useEffect(offerLinkedModel, []);
  useEffect(() => {
    document.title = title ? `${title} · ${siteTitle}` : siteTitle;
  }, [title, siteTitle]);

  return (
    <div class={drawerOpen ? "app drawer-open" : "app"}>
      <button type="button" class="skip" inert={drawerOpen} onClick={() => main.current?.focus()}>
        {t.skip}
      </button>
      <Sidebar title={siteTitle} onClose={() => setDrawerOpen(false)} />
      <div class="scrim" onClick={() => setDrawerOpen(false)} />
      <main ref={main} inert={drawerOpen} tabIndex={-1}>
        <header class="top-bar">
          <IconButton
            icon={Menu}
            label={t.openMenu}
            class="quiet narrow-only"
            onClick={() => setDrawerOpen(true)}
          />
          <h1 class="grow truncate">{title ?? chatWords.newChat}</h1>
          <ModelChip />
          {!view && <ChatMenu />}
        </header>
        <div class="view" key={view?.name}>
          <View view={view} />
        </div>
      </main>
      <DropZone />
      <ModelDialog />
      <Toasts />
    </div>
  );
}

/** Moves the focus into the drawer and back. Escape closes it, and so does a change of size. */
function useDrawer() {
  const [open, setOpen] = useState(false);
  const wasOpen = useRef(false);
  useLayoutEffect(() => {
    const target = open ? ".sidebar .narrow-only" : ".top-bar .narrow-only";
    if (open !== wasOpen.current) document.querySelector<HTMLElement>(target)?.focus();
    wasOpen.current = open;
    if (!open) return;
    const closing = new AbortController();
    const close = () => setOpen(false);
    addEventListener("keydown", ({ key }) => key === "Escape" && close(), closing);
    matchMedia("(width < 50rem)").addEventListener("change", close, closing);
    return () => closing.abort();
  }, [open]);
  useEffect(() => route.subscribe(() => setOpen(false)), []);
  return [open, setOpen] as const;
}

function View({ view }: { view?: (typeof VIEWS)[number] }) {
  const [error] = useErrorBoundary((cause) => console.error(cause));
  if (error || view?.component.failed) {
    return (
      <div class="page">
        <div class="notice error row" role="alert">
          <span class="grow">{t.viewFailed}</span>
          <button type="button" onClick={() => location.reload()}>
            {t.reload}
          </button>
        </div>
      </div>
    );
  }
  const Component = view ? view.component.value : ChatView;
  return Component ? <Component /> : null;
}

function ModelChip() {
  const model = info.value;
  const { phase } = status.value;
  const isReady = model && phase === "ready";
  return (
    <a class="button quiet small model-chip" href="#/models" title={model?.device ?? undefined}>
      <span class="truncate">
        {isReady
          ? joinDetails(
              !!activeAssistantId.value && assistantName(activeAssistantId.value),
              modelTitle(model),
            )
          : phase === "failed"
            ? t.noModel
            : t.loading}
      </span>
      {isReady && model.backend === "cpu" && <span class="badge warning">CPU</span>}
      {isReady && model.backend === "webgpu" && <span class="badge accent">WebGPU</span>}
    </a>
  );
}
