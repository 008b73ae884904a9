// What the tests of the SDK and of the hooks share. They serve ../app, as the user "ann".
import { randomUUID } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { Client } from "@langchain/langgraph-sdk";

export const connection = { apiUrl: process.env.SERVER_URL, apiKey: "ann" };
export const client = new Client(connection);
export const DONE = ["in", "first", "second", "third"];

export const human = (content) => ({ messages: [{ type: "human", content }] });
export const newThread = async () => (await client.threads.create()).thread_id;

export function textsOf(messages) {
  const textOf = (content) => (Array.isArray(content) ? content.map((block) => block.text ?? "").join("") : content);
  return messages.map((message) => textOf(message.content));
}

export async function all(stream) {
  const items = [];
  for await (const item of stream) items.push(item);
  return items;
}

/** A config that holds the graph "steps" in its second node, and the function that lets it go on. */
export function newGate() {
  const gate = join(process.env.GATES, randomUUID());
  return [{ configurable: { gate } }, () => writeFileSync(gate, "")];
}

/** Waits until an assertion holds. */
export async function until(assertion) {
  const deadline = Date.now() + 30_000;
  while (true) {
    try {
      return await assertion();
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await setTimeout(10);
    }
  }
}
