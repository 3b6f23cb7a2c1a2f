import { ModelStatus } from "../models/index.js";
import { useAnswer } from "./answer.js";
import { settings } from "./choices.js";
import { examplesOf } from "./data.js";
import { ExamplesCard, openFile } from "./examples.js";
import { MethodCard } from "./method.js";
import { ResultCard } from "./result.js";
import { data, opened, run } from "./state.js";
import { t } from "./strings.js";
import { TrainingCard } from "./training.js";
import "./tune.css";

const SHOWN_EXAMPLES = 20;

export function TuneView() {
  const chosen = data.value;
  const { maxLength, template, thinking } = run.value?.settings ?? settings.value;
  const written = { maxLength, template, thinking, count: SHOWN_EXAMPLES };
  const preview = useAnswer(
    chosen &&
      ((client, signal) =>
        client.previewExamples({ examples: examplesOf(chosen), ...written, signal })),
    [chosen, maxLength, template, thinking],
  );

  function onDrop(event: DragEvent) {
    const file = event.dataTransfer?.files[0];
    if (!file) return;
    event.preventDefault();
    void openFile(file);
  }

  if (!opened.value) return null;
  return (
    <div
      class="page tune"
      onDrop={onDrop}
      onDragOver={(event) => event.dataTransfer?.types.includes("Files") && event.preventDefault()}
    >
      <p class="muted">{t.introduction}</p>
      <ModelStatus />
      <ExamplesCard preview={preview} />
      <MethodCard />
      <TrainingCard readable={!!preview.value} />
      {run.value?.result && <ResultCard run={run.value} preview={preview.value} />}
    </div>
  );
}
