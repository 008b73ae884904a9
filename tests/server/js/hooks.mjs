// Both `useStream` hooks, rendered without a browser. One speaks run streams, and the other the thread protocol.
import { deepEqual, equal, match, ok } from "node:assert/strict";
import { test } from "node:test";
import { useStream as useRunStream } from "@langchain/langgraph-sdk/react";
import { useStream as useThreadStream } from "@langchain/react";
import { createElement, useEffect } from "react";
import { create } from "react-test-renderer";
import { DONE, client, connection, human, newGate, newThread, textsOf, until } from "./support.mjs";

// The first hook looks here for the run to rejoin after a reload.
const stored = new Map();
globalThis.window = globalThis;
const sessionStorage = {
  getItem: (key) => stored.get(key) ?? null,
  setItem: (key, value) => stored.set(key, value),
  removeItem: (key) => stored.delete(key),
};
console.error = () => {};

const HOOKS = {
  "run streams": {
    use: useRunStream,
    options: { fetchStateHistory: true, reconnectOnMount: () => sessionStorage },
    answer: (stream, resume) => stream.submit(undefined, { command: { resume } }),
  },
  "thread protocol": {
    use: useThreadStream,
    options: {},
    answer: (stream, answer) => stream.respond(answer),
  },
};

/** A component that uses a hook. `stream` is what the hook returned last. */
class Page {
  static async open(context, hook, assistantId, threadId, options) {
    const page = new Page();
    page.threadId = threadId ?? (await newThread());
    function Component() {
      page.stream = hook.use({ ...connection, ...hook.options, ...options, assistantId, threadId: page.threadId });
      // A hook's first effects drop what was submitted before them.
      useEffect(() => void (page.mounted = true), []);
      return page.stream.messages.length;
    }
    page.close = create(createElement(Component)).unmount;
    context.after(page.close);
    await page.rests(() => ok(page.mounted));
    return page;
  }

  rests(assertion) {
    return until(() => {
      assertion(this.stream);
      ok(!this.stream.isThreadLoading);
    });
  }

  shows(...texts) {
    return this.rests((stream) => deepEqual([textsOf(stream.messages), stream.isLoading], [texts, false]));
  }
}

for (const [name, hook] of Object.entries(HOOKS)) {
  test(`${name}: a chat, whose tool waits for approval`, async (context) => {
    const page = await Page.open(context, hook, "chat");
    page.stream.submit(human("hi"));
    await page.shows("hi", "Echo: hi");
    page.stream.submit(human("weather in Oslo"));
    await page.rests((stream) => deepEqual([stream.interrupt?.value, stream.isLoading], [{ allow: "Oslo" }, false]));
    hook.answer(page.stream, "cold");
    const conversation = ["hi", "Echo: hi", "weather in Oslo", "", "cold", "It is cold"];
    await page.shows(...conversation);
    await (await Page.open(context, hook, "chat", page.threadId)).shows(...conversation);
  });

  test(`${name}: a page that is opened in mid-run follows it`, async (context) => {
    const [config, open] = newGate();
    const page = await Page.open(context, hook, "steps");
    page.stream.submit({ log: ["in"] }, { config });
    await page.rests((stream) => deepEqual(stream.values.log, ["in", "first"]));
    page.close();
    const reopened = await Page.open(context, hook, "steps", page.threadId);
    await reopened.rests((stream) => ok(stream.isLoading));
    open();
    await reopened.rests((stream) => deepEqual([stream.values.log, stream.isLoading], [DONE, false]));
  });

  test(`${name}: stop, and a failure`, async (context) => {
    const [config] = newGate();
    const page = await Page.open(context, hook, "steps");
    page.stream.submit({ log: ["in"] }, { config });
    await page.rests((stream) => deepEqual(stream.values.log, ["in", "first"]));
    await page.stream.stop();
    await until(async () => equal((await client.runs.list(page.threadId))[0].status, "interrupted"));

    const failing = await Page.open(context, hook, "steps");
    failing.stream.submit({ log: ["in"] }, { config: { configurable: { fail: "no luck" } } });
    await failing.rests((stream) => match(String(stream.error?.message), /no luck/));
  });
}

test("thread protocol: a run that is queued on the server shows when its turn comes", async (context) => {
  const page = await Page.open(context, HOOKS["thread protocol"], "chat");
  page.stream.submit(human("one"));
  await page.shows("one", "Echo: one");
  await client.runs.create(page.threadId, "chat", { input: human("two") });
  await page.shows("one", "Echo: one", "two", "Echo: two");
});
