// Where assistants' files arrive, dropped or picked. The code that reads them is fetched only then.
import { pickFilesFor, type Receiver } from "../files/receivers.js";

export const ASSISTANT_FILES: Receiver = {
  kinds: ["assistant"],
  async open({ files }) {
    const { importAssistant } = await import("./import.js");
    for (const file of files) await importAssistant(file);
  },
};

export function pickAndImportAssistants(): Promise<void> {
  // A file of no known kind is tried too, which says what is wrong with it.
  const receiver: Receiver = { ...ASSISTANT_FILES, kinds: ["assistant", "other"] };
  return pickFilesFor(receiver, ".json,application/json");
}
