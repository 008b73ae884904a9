// Keeps secrets out of recorded source and constants, where one may be written out under any name.
//
// The net is wider than for a run's values, since a loss here costs no proof. So what only this net catches
// is hidden where it stands, and not searched for in the rest of the trace.

import { environmentNameOf, hide, mayNameSecret } from "./secrets.mjs";

const HIDDEN = "[redacted]";
// `name: "text"`, `name = "text"`, `name: string = "text"`, `env.NAME ?? "text"`, `set("name", "text")`.
const NAMED_LITERAL =
  /(?<![\w$-])([\w$-]{1,64})(["'\]!]{0,2}\s{0,40}(?::\s?string\s?=|:|[!=]?==?|\?\?|\|\||(?<=["']),|\()\s{0,40})(["'`])((?:(?!\3)[^\\\n]|\\.){1,4096})(?=\3)/g;
const WORD = /[\w+=-]{16,}/g;
const UUID = /[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}/i;

/** Whether it has a long stretch of letters and digits in no order, as a generated key does. */
function looksRandom(word) {
  const changes = (part) => part.match(/\d[A-Za-z]|[A-Za-z]\d/g)?.length ?? 0;
  const capitals = (part) => part.match(/[a-z][A-Z]/g)?.length ?? 0;
  const isRandom = (part) => part.length >= 16 && (changes(part) >= 2 || capitals(part) * 4.5 > part.length);
  return UUID.test(word) || word.split(/[_+=-]/).some(isRandom);
}

function hideNamed(name, text) {
  // An expression in a template is code, and names a secret without holding it.
  if (/^(?:\w+ )?\$\{[^}]*\}$/.test(text)) return text;
  const hidden = hide(name, text);
  const isSuspect = name !== "key" && mayNameSecret(name) && /^\S{6,}$/.test(text);
  return hidden === text && isSuspect ? HIDDEN : hidden;
}

export const hideInCode = (code) =>
  code
    .replace(NAMED_LITERAL, (_, name, between, quote, text) => name + between + quote + hideNamed(name, text))
    .replace(WORD, (word) => (looksRandom(word) ? HIDDEN : word));

function hideInData(name, value) {
  if (typeof value === "string") return environmentNameOf(value) ? HIDDEN : hideInCode(hideNamed(name, value));
  if (Array.isArray(value)) return value.map((item) => hideInData(name, item));
  if (value === null || typeof value !== "object") return value;
  const inner = (key) => (mayNameSecret(name) ? name : key);
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [hideInCode(key), hideInData(inner(key), item)]));
}

/** `{value}` for JSON data, or `{env}` with the variable's name for text that came from the environment. */
export function hideInConstant(name, value) {
  const env = typeof value === "string" && environmentNameOf(value);
  return env ? { env } : { value: hideInData(name, value) };
}
