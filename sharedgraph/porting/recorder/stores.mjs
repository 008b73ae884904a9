// Records what nodes and tools read from a store and write to it.

import { here, within, wrap } from "./context.mjs";
import { snapshot } from "./values.mjs";

// Each method's arguments, as the operations that `batch` takes.
const OPERATIONS = {
  get: (namespace, key) => [{ namespace, key }],
  search: (namespacePrefix, options) => [{ namespacePrefix, ...options }],
  put: (namespace, key, value) => [{ namespace, key, value }],
  delete: (namespace, key) => [{ namespace, key, value: null }],
  batch: (operations) => operations,
};
const tapped = new WeakSet();

export function tapStore(store) {
  // The store of 0.2.5 has no `search`, and serves shared values alone.
  if (!store?.search || tapped.has(store)) return;
  tapped.add(store);
  for (const [method, toOperations] of Object.entries(OPERATIONS)) {
    wrap(store, method, async (call, ...args) => {
      const { scope } = here();
      if (!scope) return call();
      const operations = snapshot(toOperations(...args));
      const result = await within({}, call);
      const results = method === "batch" ? result : [result];
      scope.store.push(...operations.flatMap((operation, index) => describe(operation, results[index])));
      return result;
    });
  }
}

function describe({ namespace, namespacePrefix, key, value, filter, query, limit = 10, offset }, result) {
  const items = () => snapshot([result ?? []].flat());
  if (namespacePrefix) {
    const complete = !filter && !query && !offset && result.length < limit;
    const asked = { query, filter, limit, offset: offset ?? 0 };
    return [{ op: "search", namespace: namespacePrefix, ...asked, complete, items: items() }];
  }
  if (!namespace) return [];
  return [
    value === undefined
      ? { op: "get", namespace, key, items: items() }
      : { op: "put", namespace, key, value },
  ];
}
