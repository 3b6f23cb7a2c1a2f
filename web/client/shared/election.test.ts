// Leaders and followers in one process, with stand-ins for locks, channels and workers.
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { FakeChannel, FakeLocks, FakeMessageChannel } from "../../../tests/support/tab-fakes.js";
import type { LeaderRequest } from "../protocol.js";
import {
  findLeader,
  MAX_PINGS_FOR_ADMISSION,
  MAX_UNANSWERED_PINGS,
  PING_MILLISECONDS,
  type Session,
} from "./follower.js";
import { Leader } from "./leader.js";
import { answerPings } from "./election-channel.js";

const NAME = "model";

class FakeWorker {
  readonly crashed = new AbortController().signal;
  readonly sessions = new Set<string>();
  isRetired = false;
  /** Its end of the election channel. */
  channel?: FakeChannel;

  post(request: LeaderRequest) {
    if (request.type === "dismiss") {
      this.sessions.delete(request.session);
    } else if (request.type === "admit") {
      this.sessions.add(request.session);
      new FakeChannel(request.session).postMessage("welcome");
    } else if (request.channel) {
      answerPings(request.channel, request.leader);
      this.channel = FakeChannel.newest;
    } else {
      this.channel?.close();
    }
  }

  retire() {
    this.isRetired = true;
  }
}

/** A tab that searches until it has a session, as `Participant` does. */
class Tab {
  session?: Session;
  worker?: FakeWorker;
  /** Its page's end of the election channel, as a leader. */
  channel?: FakeChannel;
  isWaiting = true;

  async join() {
    const found = await findLeader(NAME, { isWaiting: () => this.isWaiting });
    if (found && "release" in found) {
      this.worker = new FakeWorker();
      const post = this.worker.post.bind(this.worker);
      this.worker.post = (request) => {
        this.channel ??= FakeChannel.newest;
        post(request);
      };
      this.session = new Leader(NAME, found, this.worker).open();
    } else {
      this.session = found;
    }
    if (!this.session) await this.join();
  }

  get role() {
    if (!this.session || this.session.ended.aborted) return "none";
    return this.worker && !this.worker.isRetired ? "leader" : "follower";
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

test("tabs that open at the same instant end with one leader", async () => {
  const tabs = await open(5);
  expect(roles(tabs)).toEqual(["leader", "follower", "follower", "follower", "follower"]);
  expect(tabs[0]!.worker!.sessions.size).toBe(5);
});

test("a worker stays until its last user has left, even if that is not the leader", async () => {
  const [leader, first, second] = (await open(3)) as [Tab, Tab, Tab];
  leader.session!.leave();
  first.session!.leave();
  await pings(1);
  expect([leader.worker!.sessions.size, leader.worker!.isRetired]).toEqual([1, false]);
  expect(second.role).toBe("follower");
  second.session!.leave();
  await pings(0);
  expect([leader.worker!.sessions.size, leader.worker!.isRetired]).toEqual([0, true]);
  expect(roles(await open(1))).toEqual(["leader"]);
});

test.each(["page", "worker"])("a leader whose %s is busy is kept", async (thread) => {
  const tabs = await open(2);
  const leader = tabs[0]!;
  (thread === "page" ? leader : leader.worker!).channel!.isStalled = true;
  await pings(10 * MAX_PINGS_FOR_ADMISSION);
  expect(roles(tabs)).toEqual(["leader", "follower"]);
});

test("a silent leader is replaced once a follower waits for it, and gives up its copy", async () => {
  const [leader, ...followers] = (await open(3)) as [Tab, Tab, Tab];
  leader.channel!.isStalled = leader.worker!.channel!.isStalled = true;
  for (const follower of followers) follower.isWaiting = false;
  await pings(10 * MAX_UNANSWERED_PINGS);
  expect(roles(followers)).toEqual(["follower", "follower"]);

  followers[1].isWaiting = true;
  await pings(MAX_UNANSWERED_PINGS + 1);
  expect([...roles(followers), leader.worker!.isRetired]).toEqual(["none", "none", true]);
  expect(roles(await join([...followers, leader]))).toEqual(["leader", "follower", "follower"]);
});

test("a new tab does not wait for ever on a leader whose page is blocked", async () => {
  const [leader] = (await open(1)) as [Tab];
  leader.channel!.isStalled = true;
  const late = await open(1);
  await pings(MAX_PINGS_FOR_ADMISSION - 1);
  expect(roles(late)).toEqual(["none"]);
  await pings(2);
  expect(roles(late)).toEqual(["leader"]);
});
