// Knows which run, and which node or tool in it, the running code belongs to.

import { AsyncLocalStorage } from "node:async_hooks";

const storage = new AsyncLocalStorage();

/** `{run}` in the engine, `{scope}` in a node or a tool, and nothing inside a call that is recorded whole. */
export const here = () => storage.getStore() ?? {};
export const within = (context, work) => storage.run(context, work);

/** What a node or a tool did, apart from returning. */
export const newScope = () => ({ models: [], tools: [], graphs: [], tasks: [], store: [] });

/** A generator runs in the context of whoever pulls from it, so each pull has to enter ours. */
export function iterateWithin(context, iterator) {
  const enter = (method) => (value) => within(context, () => iterator[method](value));
  return {
    [Symbol.asyncIterator]: () => ({ next: enter("next"), return: enter("return"), throw: enter("throw") }),
  };
}

/** Replaces a method. The wrapper gets the original call as a function, and then the arguments. */
export function wrap(target, name, wrapper) {
  const original = target[name];
  function value(...args) {
    return wrapper.call(this, () => original.apply(this, args), ...args);
  }
  Object.defineProperty(target, name, { value, writable: true, configurable: true });
}
