// Hosts and guests in one process, with stand-ins for the browser's locks, channels and workers.
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { FakeChannel, FakeLocks, FakeMessageChannel } from "../../../tests/support/tab-fakes.js";
import type { HostRequest } from "../protocol.js";
import {
  findHost,
  MAX_PINGS_FOR_ADMISSION,
  MAX_UNANSWERED_PINGS,
  PING_MILLISECONDS,
  type Session,
} from "./guest.js";
import { Host } from "./host.js";
import { answerPings } from "./lobby.js";

const NAME = "model";

class FakeWorker {
  readonly crashed = new AbortController().signal;
  readonly sessions = new Set<string>();
  isRetired = false;
  /** Its end of the lobby. */
  lobby?: FakeChannel;

  post(request: HostRequest) {
    if (request.type === "dismiss") {
      this.sessions.delete(request.session);
    } else if (request.type === "admit") {
      this.sessions.add(request.session);
      new FakeChannel(request.session).postMessage("welcome");
    } else if (request.lobby) {
      answerPings(request.lobby, request.host);
      this.lobby = FakeChannel.newest;
    } else {
      this.lobby?.close();
    }
  }

  retire() {
    this.isRetired = true;
  }
}

/** A tab that searches until it has a session, as `Seat` does. */
class Tab {
  session?: Session;
  worker?: FakeWorker;
  /** Its page's end of the lobby, as a host. */
  lobby?: FakeChannel;
  isWaiting = true;

  async join() {
    const found = await findHost(NAME, { isWaiting: () => this.isWaiting });
    if (found && "release" in found) {
      this.worker = new FakeWorker();
      const post = this.worker.post.bind(this.worker);
      this.worker.post = (request) => {
        this.lobby ??= FakeChannel.newest;
        post(request);
      };
      this.session = new Host(NAME, found, this.worker).open();
    } else {
      this.session = found;
    }
    if (!this.session) await this.join();
  }

  get role() {
    if (!this.session || this.session.ended.aborted) return "none";
    return this.worker && !this.worker.isRetired ? "host" : "guest";
  }
}

const pings = (count: number) => vi.advanceTimersByTimeAsync(count * PING_MILLISECONDS + 100);
const roles = (tabs: Tab[]) => tabs.map((tab) => tab.role);

async function join(tabs: Tab[]) {
  for (const tab of tabs) void tab.join();
  await pings(0);
  return tabs;
}

const open = (count: number) => join(Array.from({ length: count }, () => new Tab()));

beforeEach(() => {
  vi.useFakeTimers();
  vi.stubGlobal("BroadcastChannel", FakeChannel);
  vi.stubGlobal("MessageChannel", FakeMessageChannel);
  vi.stubGlobal("navigator", { locks: new FakeLocks() });
});

afterEach(() => {
  FakeChannel.closeAll();
  vi.useRealTimers();
});

test("tabs that open at the same instant end with one host", async () => {
  const tabs = await open(5);
  expect(roles(tabs)).toEqual(["host", "guest", "guest", "guest", "guest"]);
  expect(tabs[0]!.worker!.sessions.size).toBe(5);
});

test("a worker stays until its last user has left, even if that is not its owner", async () => {
  const [host, first, second] = (await open(3)) as [Tab, Tab, Tab];
  host.session!.leave();
  first.session!.leave();
  await pings(1);
  expect([host.worker!.sessions.size, host.worker!.isRetired]).toEqual([1, false]);
  expect(second.role).toBe("guest");
  second.session!.leave();
  await pings(0);
  expect([host.worker!.sessions.size, host.worker!.isRetired]).toEqual([0, true]);
  expect(roles(await open(1))).toEqual(["host"]);
});

test.each(["page", "worker"])("a host whose %s is busy is kept", async (thread) => {
  const tabs = await open(2);
  const host = tabs[0]!;
  (thread === "page" ? host : host.worker!).lobby!.isStalled = true;
  await pings(10 * MAX_PINGS_FOR_ADMISSION);
  expect(roles(tabs)).toEqual(["host", "guest"]);
});

test("a silent host is replaced once a guest waits for it, and gives up its copy", async () => {
  const [host, ...guests] = (await open(3)) as [Tab, Tab, Tab];
  host.lobby!.isStalled = host.worker!.lobby!.isStalled = true;
  for (const guest of guests) guest.isWaiting = false;
  await pings(10 * MAX_UNANSWERED_PINGS);
  expect(roles(guests)).toEqual(["guest", "guest"]);

  guests[1].isWaiting = true;
  await pings(MAX_UNANSWERED_PINGS + 1);
  expect([...roles(guests), host.worker!.isRetired]).toEqual(["none", "none", true]);
  expect(roles(await join([...guests, host]))).toEqual(["host", "guest", "guest"]);
});

test("a new tab does not wait for ever on a host whose page is blocked", async () => {
  const [host] = (await open(1)) as [Tab];
  host.lobby!.isStalled = true;
  const late = await open(1);
  await pings(MAX_PINGS_FOR_ADMISSION - 1);
  expect(roles(late)).toEqual(["none"]);
  await pings(2);
  expect(roles(late)).toEqual(["host"]);
});
