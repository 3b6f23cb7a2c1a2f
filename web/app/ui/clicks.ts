/**
 * A click handler that ignores the second click of a double click. It is for a button that the
 * first click turns into another, as Send turns into Stop.
 */
export function ignoreDoubleClick(run: () => unknown): (event: MouseEvent) => void {
  return (event) => {
    const clickCount = event.detail;
    if (clickCount < 2) run();
  };
}
