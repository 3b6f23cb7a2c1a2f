import { useState } from "preact/hooks";
import { hubItemId, type ItemSpec, totalBytes } from "../../../downloads/index.js";
import { formatBytes } from "../../i18n/format.js";
import { review } from "../actions/open.js";
import { t } from "../strings.js";

const MAX_CHOICES_WITHOUT_FILTER = 8;

interface Props {
  repo: string;
  choices: ItemSpec[];
  gone?: string;
}

/** The body of the dialog that lists a repository's checkpoints, to choose one. */
export function RepositoryFiles({ repo, choices, gone }: Props) {
  const [filter, setFilter] = useState("");
  const idPrefix = hubItemId({ repo, path: "" });
  const pathOf = ({ id }: ItemSpec) => id.slice(idPrefix.length);
  const query = filter.trim().toLowerCase();
  const matches = choices.filter((choice) => pathOf(choice).toLowerCase().includes(query));

  return (
    <>
      {gone && <p class="notice warning">{t.gone(gone)}</p>}
      {choices.length === 0 && <p>{t.noChoices}</p>}
      {choices.length > MAX_CHOICES_WITHOUT_FILTER && (
        <input
          type="search"
          autofocus
          aria-label={t.filter}
          placeholder={t.filter}
          onInput={(event) => setFilter(event.currentTarget.value)}
        />
      )}
      <ul class="choices">
        {matches.map((choice) => (
          <li key={choice.id}>
            <button type="button" onClick={() => review(choice)}>
              <span class="grow">{pathOf(choice)}</span>{" "}
              <span class="muted figures">{formatBytes(totalBytes(choice))}</span>
            </button>
          </li>
        ))}
      </ul>
    </>
  );
}
