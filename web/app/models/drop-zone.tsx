// Always mounted: takes files dropped anywhere, and shows the dialogs about models.
import { FileUp } from "lucide-preact";
import { useEffect, useState } from "preact/hooks";
import { ModelDialog } from "./dialogs.js";
import { offerLinkedModel } from "./getting.js";
import { openDropped } from "./picking.js";
import { t } from "./strings.js";

export function ModelDropZone() {
  const [hovering, setHovering] = useState(false);
  useEffect(offerLinkedModel, []);
  useEffect(() => {
    const listening = new AbortController();
    /** A view takes a drop for itself by preventing its default. */
    function on(type: "dragover" | "drop", handle: (data: DataTransfer) => void) {
      const listener = (event: DragEvent) => {
        const ours = event.dataTransfer?.types.includes("Files") && !event.defaultPrevented;
        setHovering(!!ours && type === "dragover");
        if (!ours) return;
        event.preventDefault();
        handle(event.dataTransfer!);
      };
      addEventListener(type, listener, listening);
    }
    on("dragover", (data) => (data.dropEffect = "copy"));
    on("drop", (data) => void openDropped(data));
    addEventListener("dragleave", (event) => event.relatedTarget || setHovering(false), listening);
    return () => listening.abort();
  }, []);

  return (
    <>
      {hovering && (
        <div class="drop-zone">
          <FileUp />
          {t.drop}
        </div>
      )}
      <ModelDialog />
    </>
  );
}
