// Plain JSON values: making, ordering and comparing them.
export const isMap = (x) => x !== null && typeof x === "object" && !Array.isArray(x);
export const mapValues = (o, f) => Object.fromEntries(Object.entries(o).map(([k, v]) => [k, f(v, k)]));
export const order = (a, b) => (a < b ? -1 : a > b ? 1 : 0);
export const canon = (x) =>
  JSON.stringify(x, (_, v) => (isMap(v) ? Object.fromEntries(Object.entries(v).sort((a, b) => order(a[0], b[0]))) : v));
export const sortBy = (xs, key = (x) => x) => [...xs].sort((a, b) => order(canon(key(a)), canon(key(b))));
export const emptyToNull = (x) => (x == null || (isMap(x) && !Object.keys(x).length) ? null : x);

// A message is its type, content and id. An id that is left to the library is "*", whether or not it is set yet.
function brief(key, value) {
  const raw = this[key];
  if (!raw?.getType) return value;
  return { type: raw.getType(), content: raw.text, id: raw.id?.replace(/^[0-9a-f-]{36}$/, "*") ?? "*" };
}
export const plain = (x) => (x === undefined ? null : JSON.parse(JSON.stringify(x, brief)));
