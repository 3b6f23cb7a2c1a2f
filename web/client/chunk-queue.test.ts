import { expect, test, vi } from "vitest";
import { ChunkQueue } from "./chunk-queue.js";

async function read(queue: ChunkQueue, into: unknown[] = []) {
  for await (const chunk of queue) into.push(chunk);
  return into;
}

test("a reader gets the chunks that came before it and those that come while it waits", async () => {
  const queue = new ChunkQueue(() => undefined);
  queue.push(1);
  const reading = read(queue);
  await new Promise((resolve) => setTimeout(resolve));
  queue.push(2);
  queue.end();
  expect(await reading).toEqual([1, 2]);
});

test("a failure comes after the chunks that preceded it", async () => {
  const queue = new ChunkQueue(() => undefined);
  const seen: unknown[] = [];
  queue.push(1);
  queue.fail(new Error("lost"));
  await expect(read(queue, seen)).rejects.toThrow("lost");
  expect(seen).toEqual([1]);
});

test("leaving the loop tells the connection", async () => {
  const onLeave = vi.fn();
  const queue = new ChunkQueue(onLeave);
  queue.push(1);
  for await (const chunk of queue) if (chunk === 1) break;
  expect(onLeave).toHaveBeenCalledOnce();
});

test("aborting its controller drops unread chunks, and is no error", async () => {
  const queue: ChunkQueue = new ChunkQueue(() => queue.fail(undefined));
  queue.push(1);
  queue.controller.abort();
  expect(await read(queue)).toEqual([]);
});

test("the queue says when its reader has caught up", async () => {
  const queue = new ChunkQueue(() => undefined);
  const caughtUp = vi.fn();
  queue.whenRead(caughtUp);
  expect(caughtUp).toHaveBeenCalledTimes(1);

  queue.push(1);
  queue.push(2);
  queue.whenRead(caughtUp);
  const reader = queue[Symbol.asyncIterator]();
  await reader.next();
  await reader.next();
  expect(caughtUp).toHaveBeenCalledTimes(1);
  void reader.next();
  await vi.waitFor(() => expect(caughtUp).toHaveBeenCalledTimes(2));
});
