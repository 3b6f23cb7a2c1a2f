// Links to this page that offer a model: `?model=owner/repo/file`.
import { parseLocation, publicLink } from "../../../downloads/index.js";
import { chosenHubs } from "../../library/index.js";
import { notify } from "../../ui/index.js";
import { showDialog, showOpenFailure } from "../dialog-state.js";
import { t } from "../strings.js";

/** Asks whether to get the model that the address names. Nothing is fetched without a yes. */
export function offerLinkedModel(): void {
  const address = new URL(location.href);
  const text = address.searchParams.get("model");
  if (!text) return;
  address.searchParams.delete("model"); // A reload does not ask again.
  history.replaceState(history.state, "", address);
  try {
    showDialog({ type: "link", text, location: parseLocation(text, chosenHubs()) });
  } catch (error) {
    showOpenFailure(error);
  }
}

/** Copies a link that offers a model. If the clipboard is refused, the link is shown instead. */
export async function copyShareLink(modelLink: string): Promise<void> {
  const address = new URL(location.pathname, location.href);
  address.searchParams.set("model", publicLink(modelLink));
  try {
    await navigator.clipboard.writeText(address.href);
    notify(t.linkCopied);
  } catch {
    notify(address.href, { sticky: true });
  }
}
