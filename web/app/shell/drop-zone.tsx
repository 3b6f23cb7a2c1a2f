// Files that are dropped anywhere on the page go to the feature that they are meant for.
import { FileUp } from "lucide-preact";
import { useEffect, useState } from "preact/hooks";
import { importAssistant, isAssistant } from "../assistants/import.js";
import { attach } from "../chat/documents/attachments.js";
import { isChatExport } from "../chat/files/formats.js";
import { importChatFiles } from "../chat/files/import-export.js";
import { hasModelFiles, openModelFiles, readDrop, showOpenFailure } from "../models/index.js";
import { route } from "../ui/route.js";
import { t } from "./strings.js";

/** The outline that shows while files are dragged over the page. It also listens for the drop. */
export function DropZone() {
  const [hovering, setHovering] = useState(false);

  function onDragOver(event: DragEvent) {
    const files = claimFiles(event);
    setHovering(files !== undefined);
    if (files) files.dropEffect = "copy";
  }

  function onDragLeave(event: DragEvent) {
    const leftTheWindow = event.relatedTarget === null;
    if (leftTheWindow) setHovering(false);
  }

  function onDrop(event: DragEvent) {
    setHovering(false);
    const files = claimFiles(event);
    if (files) openDropped(files).catch(showOpenFailure);
  }

  useEffect(() => {
    const listeners = new AbortController();
    const { signal } = listeners;
    addEventListener("dragover", onDragOver, { signal });
    addEventListener("dragleave", onDragLeave, { signal });
    addEventListener("drop", onDrop, { signal });
    return () => listeners.abort();
  }, []);

  if (!hovering) return null;
  return (
    <div class="drop-zone">
      <FileUp />
      {t.drop}
    </div>
  );
}

/** The drag's data, if it holds files and no view has taken them by preventing the default. */
function claimFiles(event: DragEvent): DataTransfer | undefined {
  if (event.defaultPrevented || !event.dataTransfer?.types.includes("Files")) return undefined;
  event.preventDefault();
  return event.dataTransfer;
}

async function openDropped(data: DataTransfer): Promise<void> {
  const { files, folder } = await readDrop(data);
  const [first] = files;
  if (first && (await isChatExport(first))) return importChatFiles(files);
  if (first && (await isAssistant(first))) return importAssistant(first);

  const { view, detail: chatId = "" } = route.value;
  if (view === "chat" && !folder && !hasModelFiles(files)) return attach(chatId, files);
  return openModelFiles(files, undefined, folder);
}
