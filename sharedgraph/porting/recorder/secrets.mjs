// Keeps keys and tokens out of the trace. A secret is known by the name that holds it or by its form.
//
// Each becomes one placeholder wherever it occurs, so a port that passes it along still matches. The
// placeholder is salted, and the salt is never written, so guesses cannot be checked against it.

import { createHmac } from "node:crypto";

const ALWAYS =
  /(?:^|_)(?:(?:api|access|secret|private|auth)_?key|secret|pass(?:word|wd|phrase)|authorization|cookie)s?$/;
// These also name a coin, a word of text or a map's key, which are short.
const IF_LONG = /(?:^|_)(?:token|(?:access|refresh|auth|api)_tokens|jwt|bearer|credentials?)$/;
const IN_SETTINGS =
  /(?:^|_)(?:(?:api)?keys?|tokens?|secrets?|pass(?:word|wd|phrase)?|auth|credentials?|pat|dsn)(?:_|$)/;
const FORMS = new RegExp(
  [
    /\b(?:[sr]k[-_]|pk_live_|gsk_|xai-|pplx-|tvly-|lsv2_|hf_|gh[oprsu]_|github_pat_|glpat-|xox[a-z]-)(?=[\w-]*\d)[\w-]{16,}/,
    /\b(?:A[KS]IA[0-9A-Z]{16}|AIza[\w-]{35}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)/,
    /(?<=\bBearer )[\w.~+/=-]{16,}/,
    /(?<=\bBasic )(?=[A-Za-z]*[\d+/=])[A-Za-z\d+/]{12,}=*/,
    /(?<=:\/\/[^\s:/@]{0,64}:)[^\s/@]+(?=@)/,
    /(?<=[?&](?:api_?key|apiKey|key|(?:access_)?token|secret|sig)=)[\w.~%+/=-]{12,}/,
    /-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]+-----END [A-Z ]*PRIVATE KEY-----/,
  ]
    .map((form) => form.source)
    .join("|"),
  "g",
);
const JSON_FIELD = /("([\w-]{1,64})"\s*:\s*")((?:[^"\\]|\\.){1,4096})(?=")/g;
// Anything shorter could be an ordinary word, so it is hidden only under its own name.
const SEARCHED_LENGTH = 8;
const LONG = 12;

const known = new Set();
const kinds = new Map();
const environments = new Set([process.env]);

/** Whether it is an object literal. One from a test runner's sandbox has another `Object` than ours. */
export function isPlain(value) {
  if (value === null || typeof value !== "object") return false;
  const prototype = Object.getPrototypeOf(value);
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}

/** A sandbox has a copy of the environment, which is the one that its .env file is loaded into. */
export const watchEnvironment = (env) => environments.add(env);

const words = (name) =>
  String(name)
    .replace(/(?<=[a-z0-9])(?=[A-Z])|[-. ]/g, "_")
    .toLowerCase();

export const mayNameSecret = (name) => IN_SETTINGS.test(words(name)) || secretFrom(name) < Infinity;

/** The variable of the environment that holds this text, unless it is so short that it may be by chance. */
export function environmentNameOf(text) {
  if (text.length < SEARCHED_LENGTH) return undefined;
  return [...environments].flatMap((env) => Object.entries(env ?? {})).find(([, value]) => value === text)?.[0];
}

function placeholder(secret) {
  return `[redacted-${createHmac("sha256", process.env.SHAREDGRAPH_SALT).update(secret).digest("hex").slice(0, 8)}]`;
}

function learn(secret) {
  if (secret.length >= SEARCHED_LENGTH) known.add(secret);
}

/** The length from which text under this name is a secret. */
function secretFrom(name) {
  if (!kinds.has(name))
    kinds.set(name, ALWAYS.test(words(name)) ? 1 : IF_LONG.test(words(name)) ? LONG : Infinity);
  return kinds.get(name);
}

function conceal(text) {
  const [, scheme = "", secret] = /^(Bearer |Basic )?(.*)$/s.exec(text);
  if (secret.startsWith("[redacted-")) return text;
  learn(secret);
  return scheme + placeholder(secret);
}

/** Ordinary text lies below a secret's name too, such as the description in a schema. */
function concealBelow(value) {
  if (typeof value === "string")
    return value.length >= LONG && /^(Bearer |Basic )?\S+$/.test(value) ? conceal(value) : value;
  if (Array.isArray(value)) return value.map(concealBelow);
  if (!isPlain(value) || value.lc) return value;
  return Object.fromEntries(Object.entries(value).map(([name, item]) => [name, concealBelow(item)]));
}

/** The value of a field, with placeholders if the field's name says that it holds secrets. */
export function hide(name, value) {
  if (typeof value === "string") return value.length >= secretFrom(name) ? conceal(value) : value;
  return secretFrom(name) === Infinity ? value : concealBelow(value);
}

/** The same for a list that may be a name and its value, as headers are. */
export function hideInPair(list) {
  const isPair = list.length === 2 && typeof list[0] === "string" && /^[\w-]{1,64}$/.test(list[0]);
  return isPair && secretFrom(list[0]) < Infinity ? [list[0], concealBelow(list[1])] : list;
}

/** The same for the fields of JSON within text, such as a tool's result. */
export const hideInText = (text) =>
  text.replace(JSON_FIELD, (_, opening, name, value) => opening + hide(name, value));

/** Notes the secrets in the environment, a config or a model's fields, where a wider net is safe. */
export function learnFrom(settings, underSecret = false, depth = 0) {
  for (const [name, value] of Object.entries(settings ?? {})) {
    const secret = underSecret || IN_SETTINGS.test(words(name));
    if (typeof value === "string") {
      if (secret && (value.length >= LONG || ALWAYS.test(words(name)))) learn(value);
    } else if (isPlain(value) || Array.isArray(value)) {
      if (depth < 4) learnFrom(value, secret, depth + 1);
    }
  }
}

/** JSON text without any secret, in values or in keys. */
export function redactedJson(data) {
  for (const env of environments) learnFrom(env); // Read late, because the app may have loaded a .env file.
  const whole = JSON.stringify(data);
  // Text in a prompt may hold a secret as it is, or escaped by the app's own `JSON.stringify`.
  const escape = (text) => JSON.stringify(text).slice(1, -1);
  const spellings = [...known].flatMap((secret) => [
    secret,
    escape(secret),
    encodeURIComponent(secret.toWellFormed()),
  ]);
  const present = spellings
    .filter((secret) => whole.includes(escape(secret)))
    .sort((a, b) => b.length - a.length);
  return JSON.stringify(data, function (_, value) {
    const clean = (text) =>
      present
        .reduce((rest, secret) => rest.replaceAll(secret, placeholder), text)
        .replace(FORMS, (found) => (found.startsWith("[redacted-") ? found : placeholder(found)));
    if (typeof value === "string") return clean(value);
    if (!isPlain(value)) return value;
    return Object.fromEntries(Object.entries(value).map(([name, item]) => [clean(name), item]));
  });
}
