// A tuned state or LoRA holds for the system prompt that it was tuned with, and maybe for no other.
import { signal } from "@preact/signals";
import { inUse, tunedSystemOf } from "../../options/in-use.js";
import { partName } from "../../session/description.js";
import { Action } from "../../ui/index.js";
import { t } from "../strings.js";

/** The part and the prompt that the user has chosen to use together all the same. */
const accepted = signal<string>();

interface Props {
  system: string;
  setSystem: (system: string) => void;
}

/** Says when `system` is not the prompt that was tuned with, and offers that one. */
export function TunedSystemNotice({ system, setSystem }: Props) {
  const tuned = inUse.value && tunedSystemOf(inUse.value.setup);
  if (!tuned || tuned.system === system.trim()) return null;
  const combination = JSON.stringify([tuned.part.id, system.trim()]);
  if (accepted.value === combination) return null;

  const name = partName(tuned.part);
  return (
    <div class="notice warning stack" role="status">
      <p>{tuned.system ? t.tunedWithOtherSystem(name) : t.tunedWithNoSystem(name)}</p>
      <div class="row">
        <Action
          label={tuned.system ? t.useTunedSystem : t.removeSystem}
          run={() => setSystem(tuned.system)}
        />
        <Action label={t.keepSystem} run={() => (accepted.value = combination)} />
      </div>
    </div>
  );
}
