import { Menu } from "lucide-preact";
import { useEffect, useErrorBoundary, useRef } from "preact/hooks";
import { currentChat, currentSystem } from "../chat/actions.js";
import { ChatMenu } from "../chat/components/chat-menu.js";
import { ChatView } from "../chat/components/chat-view.js";
import { t as chatStrings } from "../chat/strings.js";
import { ModelDialog, offerLinkedModel } from "../models/index.js";
import { site } from "../session/index.js";
import { IconButton, QuestionDialog, Toasts } from "../ui/index.js";
import { route } from "../ui/route.js";
import { useDrawer } from "./drawer.js";
import { DropZone } from "./drop-zone.js";
import { InUseChip } from "./in-use-chip.js";
import { Sidebar } from "./sidebar.js";
import { t } from "./strings.js";
import { findView, type View } from "./views.js";
import "./shell.css";

/** The whole page: the sidebar, the top bar, the view that the address names, and the overlays. */
export function App() {
  const view = findView(route.value.view);
  const siteTitle = site.value.title || "rwkv-web";
  const title = view ? t[view.name] : currentChat.value?.title;
  const main = useRef<HTMLElement>(null);
  const drawer = useDrawer();
  useEffect(offerLinkedModel, []);
  useEffect(() => {
    document.title = title ? `${title} · ${siteTitle}` : siteTitle;
  }, [title, siteTitle]);

  return (
    <div class={drawer.isOpen ? "app drawer-open" : "app"}>
      <button
        type="button"
        class="skip"
        inert={drawer.isOpen}
        onClick={() => main.current?.focus()}
      >
        {t.skip}
      </button>
      <Sidebar title={siteTitle} onClose={drawer.close} />
      <div class="scrim" onClick={drawer.close} />
      <main ref={main} inert={drawer.isOpen} tabIndex={-1}>
        <header class="top-bar">
          <IconButton
            icon={Menu}
            label={t.openMenu}
            class="quiet narrow-only"
            onClick={drawer.open}
          />
          <h1 class="grow truncate">{title ?? chatStrings.newChat}</h1>
          <InUseChip chatSystem={view ? undefined : currentSystem.value} />
          {!view && <ChatMenu />}
        </header>
        <div class="view" key={view?.name}>
          <ViewContent view={view} />
        </div>
      </main>
      <DropZone />
      <ModelDialog />
      <QuestionDialog />
      <Toasts />
    </div>
  );
}

/** A view, or without one the chat. If it cannot be fetched or rendered, a notice says so. */
function ViewContent({ view }: { view?: View }) {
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
