// The speed of a download, averaged over the last few seconds.

const WINDOW_MILLISECONDS = 8000;

/** Works out a speed from reports of progress. */
export class Speedometer {
  #samples: { time: number; done: number }[] = [];

  /** Takes the bytes done so far, and gives bytes a second once there is something to go by. */
  measure(done: number, time = performance.now()): number | undefined {
    // A download that has started again has fewer bytes than its earlier samples.
    this.#samples = this.#samples.filter(
      (sample) => sample.done <= done && time - sample.time < WINDOW_MILLISECONDS,
    );
    const [first] = this.#samples;
    this.#samples.push({ time, done });
    if (!first || first.done === done) return undefined;
    return (1000 * (done - first.done)) / Math.max(1, time - first.time);
  }
}
