// Jest loads modules by itself, into a sandbox for each test file, so Node's module hooks never see them.
// Every release of it reads them with `readFileSync`, and makes its sandboxes with `createContext`.

import fs from "node:fs";
import { pathToFileURL } from "node:url";
import vm from "node:vm";
import { wrap } from "./context.mjs";
import { classIn, PATCH, withHandOver } from "./targets.mjs";

export function reachIntoJest(patch) {
  wrap(vm, "createContext", (call) => Object.defineProperty(call(), PATCH, { value: patch, configurable: true }));

  wrap(fs, "readFileSync", (call, path) => {
    const content = call();
    const inJest = process.env.JEST_WORKER_ID !== undefined;
    const name = inJest && typeof path === "string" && classIn(path);
    if (!name) return content;
    const source = withHandOver(content, name, pathToFileURL(path).href);
    return typeof content === "string" ? source : Buffer.from(source);
  });
}
