// The worker's end of each tab's session. Followers reach it directly, not through the leader's page.
import { type Reply, type Request, START } from "../protocol.js";

export type Post = (reply: Reply | string, transfer?: ArrayBuffer[]) => void;

/** `Bridge` in `py/rwkv_web/bridge/transport.py`. `destroy` is Pyodide's. */
export interface Bridge {
  receive(request: Request): void;
  close(): PromiseLike<void>;
  destroy(): void;
}

export class Sessions {
  /** The function that ends each session, by its id. */
  readonly #endings = new Map<string, () => Promise<void>>();

  constructor(private readonly connect: (post: Post) => Bridge) {}

  /** Opens a session. The leader's own tab gives a port, which can move buffers without a copy. */
  admit(session: string, ownPort?: MessagePort): void {
    const port = ownPort ?? new BroadcastChannel(session);
    let isOpen = true;
    const post: Post = (reply, transfer = []) => {
      if (!isOpen) return;
      if (ownPort) ownPort.postMessage(reply, { transfer });
      else port.postMessage(reply);
    };
    const bridge = this.connect(post);
    port.onmessage = ({ data }: MessageEvent<Request>) => bridge.receive(data);
    this.#endings.set(session, async () => {
      isOpen = false;
      port.onmessage = null;
      port.close();
      await bridge.close();
      bridge.destroy();
    });
    post({ type: "result", id: START });
  }

  /** Cancels a session's calls, and frees what it has loaded. */
  dismiss(session: string): void {
    void this.#endings.get(session)?.();
    this.#endings.delete(session);
  }
}
