// The app that benchmarks/commands.py records: one conversation of so many turns.
import { randomBytes } from "node:crypto";
import { MemorySaver } from "@langchain/langgraph";
import { chat } from "./peer.mjs";

chat.checkpointer = new MemorySaver();
for (let turn = 0; turn < Number(process.argv[2]); turn++) {
  const messages = [{ role: "user", content: randomBytes(150).toString("hex") }];
  await chat.invoke({ messages }, { configurable: { thread_id: "chat" } });
}
