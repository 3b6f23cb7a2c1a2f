// A setup and a system prompt in full, for the top bar and for Tune.
import { controlLabels } from "../../i18n/controls.js";
import { shorten } from "../../i18n/format.js";
import { assistantName } from "../../session/assistant-name.js";
import { additionNames, modelName, partName } from "../../session/description.js";
import type { Setup } from "../../session/setup.js";
import { assistants } from "../../storage/assistant-settings.js";
import { type Fact, FactList } from "../../ui/index.js";
import { t } from "../strings.js";

/** Enough of a system prompt to recognise it by. */
const SHOWN_SYSTEM_CHARACTERS = 200;

interface Props {
  assistantId: string;
  setup: Setup;
  system: string;
}

export function InUseFacts({ assistantId, setup, system }: Props) {
  const { quant = "none", state } = setup;
  const adapters = additionNames({ lora: setup.lora });
  const facts: Fact[] = [];
  if (assistants.value.length > 0) facts.push([t.assistant, assistantName(assistantId)]);
  facts.push([t.kinds.model, modelName(setup)]);
  if (quant !== "none") facts.push([controlLabels.quant, t.quants[quant]]);
  facts.push(
    [t.adapters, adapters.join(", ") || t.none],
    [t.state, state ? partName(state) : t.none],
    [t.systemPrompt, shorten(system.trim(), SHOWN_SYSTEM_CHARACTERS) || t.none],
  );
  return <FactList facts={facts} />;
}
