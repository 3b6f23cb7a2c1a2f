/** For a button that a click turns into another, as Send into Stop: a double click presses once. */
export function ignoreDoubleClick(act: () => unknown): (event: MouseEvent) => void {
  return (event) => void (event.detail < 2 && act());
}
