// Decides which of several running nodes goes next, so each scenario is seen under opposite timings.
import { order } from "./values.mjs";

const turn = () => new Promise(setImmediate);

export class Clock {
  constructor(policy) {
    Object.assign(this, { policy, queue: [], lanes: new Map(), busy: false, backoff: false });
  }

  wait(config, last = false) {
    if (this.policy === "free" && !last) return undefined;
    const rank = config.configurable.checkpoint_ns.split("|").map((part) => {
      if (!this.lanes.has(part)) this.lanes.set(part, String(this.lanes.size).padStart(5, "0"));
      return this.lanes.get(part);
    }).join();
    return new Promise((go) => {
      this.queue.push({ rank, last, go });
      this.drain();
    });
  }

  async drain() {
    if (this.busy) return;
    this.busy = true;
    do {
      await turn();
      await turn();
      if (this.backoff) await new Promise((done) => setTimeout(done, 4));
      this.backoff = false;
      const sign = { forward: 1, backward: -1 }[this.policy] ?? 0;
      this.queue.sort((a, b) => a.last - b.last || sign * order(a.rank, b.rank));
      this.queue.shift()?.go();
    } while (this.queue.length || this.backoff);
    this.busy = false;
  }
}
