/** A small button, as notices have. */
export function Action({ label, run }: { label: string; run: () => unknown }) {
  return (
    <button type="button" class="small" onClick={() => run()}>
      {label}
    </button>
  );
}
