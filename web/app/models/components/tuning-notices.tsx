// A tuned state or LoRA holds for what it was tuned with. These notices say when that is not in use.
import { signal } from "@preact/signals";
import { findItem } from "../../library/index.js";
import { inUse, tunedSystemOf } from "../../options/in-use.js";
import { additionsOf, partName } from "../../session/description.js";
import type { Part, Setup } from "../../session/setup.js";
import { Action } from "../../ui/index.js";
import { activate } from "../actions/activate.js";
import { t } from "../strings.js";

/** The combinations that the user has chosen to use all the same, since the page was opened. */
const accepted = signal<readonly string[]>([]);

interface Props {
  system: string;
  setSystem: (system: string) => void;
}

/** Says when `system` is not the prompt that was tuned with, and offers that one. */
export function TunedSystemNotice({ system, setSystem }: Props) {
  const tuned = inUse.value && tunedSystemOf(inUse.value.setup);
  if (!tuned || tuned.system === system.trim()) return null;
  const combination = JSON.stringify([tuned.part.id, system.trim()]);
  if (accepted.value.includes(combination)) return null;

  const name = partName(tuned.part);
  return (
    <div class="notice warning stack" role="status">
      <p>{tuned.system ? t.tunedWithOtherSystem(name) : t.tunedWithNoSystem(name)}</p>
      <div class="row">
        <Action
          label={tuned.system ? t.useTunedSystem : t.removeSystem}
          run={() => setSystem(tuned.system)}
        />
        <AcceptButton combination={combination} />
      </div>
    </div>
  );
}

/** Says when a part in use was tuned on top of another that is not, and offers that one. */
export function TunedOnNotice() {
  const found = inUse.value && findUnmetNeed(inUse.value.setup);
  if (!found || accepted.value.includes(inUse.value!.key)) return null;
  const needed = findItem(found.needed.id);
  const neededName = partName(found.needed);
  return (
    <div class="notice warning stack" role="status">
      <p>{t.tunedOnOther(partName(found.part), neededName)}</p>
      <div class="row">
        {needed?.complete && <Action label={t.useName(neededName)} run={() => activate(needed)} />}
        <AcceptButton combination={inUse.value!.key} />
      </div>
    </div>
  );
}

function findUnmetNeed(setup: Setup): { part: Part; needed: Part } | undefined {
  const additions = additionsOf(setup);
  const isInUse = ({ id, name }: Part) =>
    additions.some((other) => (id ? other.id === id : other.name === name));
  // A state that was tuned with an adapter in use makes up for the one that the adapter had.
  const tunedUnderState = findItem(setup.state?.id)?.tunedOn ?? [];
  for (const part of additions) {
    if (tunedUnderState.some(({ id }) => id === part.id)) continue;
    const needed = findItem(part.id)?.tunedOn?.find((other) => !isInUse(other));
    if (needed) return { part, needed };
  }
  return undefined;
}

function AcceptButton({ combination }: { combination: string }) {
  const accept = () => (accepted.value = [...accepted.value, combination]);
  return <Action label={t.leaveAsItIs} run={accept} />;
}
