// Files that are dropped anywhere on the page go to the feature that they are meant for.
import { FileUp } from "lucide-preact";
import { useEffect, useState } from "preact/hooks";
import { ASSISTANT_FILES } from "../assistants/receiver.js";
import { CHAT_FILES } from "../chat/files/import-export.js";
import { openFiles, setPageReceivers } from "../files/receivers.js";
import { MODEL_FILES, showOpenFailure } from "../models/index.js";
import { readDrop } from "../ui/folders.js";
import { t } from "./strings.js";

setPageReceivers([CHAT_FILES, ASSISTANT_FILES, MODEL_FILES]);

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
    if (files) readDrop(files).then(openFiles).catch(showOpenFailure);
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
