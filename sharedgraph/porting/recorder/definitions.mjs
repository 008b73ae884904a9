// Records how a graph, a tool or a model was defined, which `sharedgraph scaffold` writes a project from.
//
// A definition is an extra. Whatever cannot be read is left out, and never disturbs the app or its trace.
// `scaffold/definitions.py` has the shape of each.

import { createHmac } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { dirname, join, relative, resolve } from "node:path";
import { types } from "node:util";
import { locate, originalLines, privateField, scopesOf, variableIn } from "./inspection.mjs";
import { environmentNameOf, isPlain } from "./secrets.mjs";
import { hideInCode, hideInConstant } from "./source_secrets.mjs";
import { snapshot } from "./values.mjs";

const MAX_USES = 500; // Of one node or tool, with those of its helpers.
const MAX_VALUES = 500; // In one constant. More than this is the app's data.
const MAX_TEXT = 100_000;
const HOOKS = ["beforeAgent", "beforeModel", "afterModel", "afterAgent", "wrapModelCall", "wrapToolCall"];

let requireCore;
export const loadCoreWith = (require) => (requireCore = require);

function attempt(read) {
  try {
    return read();
  } catch {
    return undefined;
  }
}

const ids = new WeakMap();
const written = new Set();

/** A definition with an id, and after that the id alone, even if the app builds its graph anew for each run. */
function once(object, describe) {
  if (process.env.SHAREDGRAPH_NO_SOURCE) return undefined;
  if (ids.has(object)) return { id: ids.get(object) };
  const definition = attempt(describe) ?? {};
  const id = createHmac("sha256", process.env.SHAREDGRAPH_SALT).update(JSON.stringify(definition)).digest("hex").slice(0, 12);
  ids.set(object, id);
  if (written.has(id)) return { id };
  written.add(id);
  return { id, ...definition };
}

export const graphDefinition = (graph) =>
  once(graph.builder, () => ({ ...describeGraph(graph, new Set()), server: attempt(describeServer) }));
export const toolDefinition = (tool) => once(tool, () => describeTool(tool, new Set()));

const isGraph = (value) => Boolean(value?.lg_is_pregel && value.builder?.channels);
const isTool = (value) => Boolean(value?.lc_runnable && value.lc_namespace?.includes("tools") && value.schema);
const isZod = (value) => Boolean(value?._def && typeof value.safeParse === "function");
const isLibrary = (place) => !place?.path || /[\\/]node_modules[\\/]/.test(place.path);
const textOf = (fn) => Function.prototype.toString.call(fn);
const fromHere = (path) => relative(process.cwd(), path).replaceAll("\\", "/");

/** Whether it is a modest amount of JSON data, which can be read without running any of the app's code. */
function isData(value, budget = { left: MAX_VALUES }) {
  if ((budget.left -= 1) < 0) return false;
  if (typeof value === "string") return value.length <= MAX_TEXT;
  if (value === null || typeof value === "boolean" || Number.isFinite(value)) return true;
  if (types.isProxy(value) || !(Array.isArray(value) || isPlain(value))) return false;
  return Object.keys(value).every((key) => isData(Object.getOwnPropertyDescriptor(value, key).value, budget));
}

function jsonSchema(schema) {
  const { convertToOpenAITool } = requireCore("@langchain/core/utils/function_calling");
  if (!isZod(schema)) return schema;
  // LangChain's conversion is what models saw, but it does not end on a recursive schema of zod 4.
  const converted = attempt(() => convertToOpenAITool({ name: "any", description: "", schema }).function.parameters);
  return converted ?? schema.toJSONSchema({ io: "input" });
}

/** A function's source and what it uses. Of a library's function there is only the name. */
function describeCode(fn, seen) {
  if (typeof fn !== "function") return undefined;
  const place = locate(fn);
  if (isLibrary(place)) return { name: fn.name, library: true };
  const original = attempt(() => originalLines(fn, place));
  return {
    name: fn.name,
    file: fromHere(original?.path ?? place.path),
    source: hideInCode((original?.source ?? textOf(fn)).slice(0, MAX_TEXT)),
    uses: usesOf(fn, new Set(seen).add(fn)),
  };
}

let usesLeft = 0;

/** The constants, helpers, tools and graphs that a function names. `above` holds those that led to it. */
function usesOf(fn, above) {
  if ([...above].filter((each) => typeof each === "function").length === 1) usesLeft = MAX_USES;
  const scopes = scopesOf(fn);
  const code = textOf(fn).replace(/"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'/g, (text) => (text.includes("${") ? text : ""));
  const uses = new Map();
  for (const [, first, member] of code.matchAll(/(?<![\w$]|[^.]\.)([A-Za-z_$][\w$]*)(?:\.([\w$]+))?/g)) {
    attempt(() => {
      const variable = variableIn(scopes, first);
      // CommonJS and test runners turn an imported name into a member of its module.
      const isModule = variable?.__esModule || variable?.[Symbol.toStringTag] === "Module";
      const name = isModule ? member : first;
      const value = isModule ? variable[member] : variable;
      if (value === undefined || uses.has(name) || above.has(value) || name.startsWith("__") || usesLeft <= 0) return;
      uses.set(name, undefined);
      const use = describeUse(name, value, above);
      if (!use) return;
      usesLeft -= 1;
      uses.set(name, { name, ...use });
    });
  }
  return [...uses.values()].filter(Boolean);
}

function describeUse(name, value, seen) {
  if (isData(value)) return hideInConstant(name, value);
  if (types.isProxy(value)) return undefined;
  if (typeof value === "function") {
    const code = describeCode(value, seen);
    return code.library ? undefined : { code };
  }
  if (isZod(value)) return { jsonSchema: snapshot(jsonSchema(value)) };
  const graph = graphIn(value);
  if (graph) return seen.has(graph.builder) ? undefined : { graph: describeGraph(graph, seen) };
  const template = value.first ?? value;
  if (typeof template.template === "string") return hideInConstant(name, template.template);
  if (template.promptMessages) return hideInConstant(name, template.promptMessages.map(describeTemplate));
  const items = Array.isArray(value) || isPlain(value) ? Object.values(value) : [value];
  if (items.length && items.every(isTool)) return { tools: describeTools(items, new Set(seen).add(value)) };
  return undefined;
}

function describeTemplate(message) {
  if (message.variableName) return ["placeholder", `{${message.variableName}}`];
  const role = /^(System|Human|AI)/.exec(message.constructor.name)?.[1].toLowerCase() ?? message.role ?? "human";
  return [role, message.prompt?.template ?? message.content ?? ""];
}

const describeTools = (tools, seen) => tools.filter(isTool).map((tool) => describeTool(tool, seen));

function describeTool(tool, seen) {
  // `tool()` wraps the app's function, and a subclass has a method instead.
  const wrapped = tool.func && isLibrary(locate(tool.func)) && variableIn(scopesOf(tool.func), "func");
  const code = describeCode(wrapped || (tool.func ?? tool._call), seen);
  return {
    name: tool.name,
    description: tool.description,
    parameters: attempt(() => snapshot(jsonSchema(tool.schema))),
    returnDirect: tool.returnDirect,
    responseFormat: tool.responseFormat,
    code: code?.library ? { name: tool.constructor.name, library: true } : code,
  };
}

/** The graph of a compiled graph, of one with a bound config, or of `createAgent`. */
const graphIn = (value) => [value, value?.bound, value?.options && value.graph].find(isGraph);

/** The app's function in a node or a router, which some releases wrap once or twice. */
function functionIn(runnable) {
  const fn = typeof runnable === "function" ? runnable : (runnable?.func ?? runnable?.bound?.func);
  if (!fn || !isLibrary(locate(fn))) return fn;
  const wrapped = variableIn(scopesOf(fn).slice(0, 1), "func");
  return typeof wrapped === "function" ? wrapped : fn;
}

function describeKey(name, channel, builder) {
  if (channel.params?.scope) return { scope: channel.params.scope };
  const reducer = channel.operator;
  const field = builder._schemaRuntimeDefinition?.shape?.[name];
  return {
    channel: channel.lc_graph_name ?? channel.cls?.name,
    reducer: describeCode(reducer, new Set()),
    // The compiled text has no types or comments, so a common reducer can be recognised in it.
    reducerText: reducer && !isLibrary(locate(reducer)) ? hideInCode(textOf(reducer)) : undefined,
    default: attempt(() => defaultOf(channel)),
    jsonSchema: attempt(() => snapshot(jsonSchema(field))),
  };
}

/** The builder's channel holds the default that it was made with. Runs work on copies of it. */
function defaultOf(channel) {
  if (!channel.initialValueFactory) return undefined;
  const value = channel.get();
  const code = describeCode(channel.initialValueFactory, new Set());
  return value === undefined ? undefined : { ...(isData(value) && hideInConstant("default", value)), code };
}

function describeNode(spec, builder, seen) {
  const { runnable, retryPolicy, cachePolicy } = spec;
  const options = {
    ends: spec.ends,
    defer: spec.defer,
    retry: retryPolicy && snapshot(retryPolicy),
    cache: cachePolicy ? snapshot(cachePolicy) : undefined,
    metadata: isData(spec.metadata) ? hideInConstant("metadata", spec.metadata).value : undefined,
    inputs: spec.input && spec.input !== builder._schemaDefinition ? Object.keys(spec.input) : undefined,
    others: Object.entries({
      retryOn: retryPolicy?.retryOn,
      keyFunc: cachePolicy?.keyFunc,
      timeout: spec.timeout,
      errorHandler: spec.errorHandlerNode,
    }).flatMap(([name, value]) => (value ? [name] : [])),
  };
  const graph = graphIn(runnable);
  if (graph) return { ...options, graph: describeGraph(graph, seen) };
  if (Array.isArray(runnable.tools) && "handleToolErrors" in runnable)
    return { ...options, tools: describeTools(runnable.tools, seen), handleToolErrors: runnable.handleToolErrors !== false };
  return { ...options, code: describeCode(functionIn(runnable), seen) ?? { name: runnable.constructor.name, library: true } };
}

function describeGraph(graph, above) {
  const { builder } = graph;
  const seen = new Set(above).add(builder);
  const each = (object, describe) =>
    Object.entries(object).map(([name, item]) => ({ ...attempt(() => describe(item, name)), name }));
  const routers = Object.entries(builder.branches).flatMap(([source, branches]) =>
    Object.values(branches).map((branch) => ({
      source,
      ends: branch.ends && Object.entries(branch.ends),
      code: attempt(() => describeCode(functionIn(branch.path ?? branch.condition), seen)),
    })),
  );
  return {
    name: graph.name === "LangGraph" ? undefined : graph.name,
    keys: each(builder.channels, (channel, name) => describeKey(name, channel, builder)),
    state: Object.keys(builder._schemaDefinition),
    inputs: Object.keys(builder._inputDefinition),
    outputs: [graph.outputChannels].flat(),
    nodes: each(builder.nodes, (spec) => describeNode(spec, builder, seen)),
    edges: [...builder.edges],
    joins: [...builder.waitingEdges],
    routers,
    interruptBefore: graph.interruptBefore,
    interruptAfter: graph.interruptAfter,
    recursionLimit: graph.config?.recursionLimit,
    agent: attempt(() => describeAgent(builder.nodes, seen)),
  };
}

function describePrompt(prompt, seen) {
  const text = typeof prompt === "string" ? prompt : (prompt?.text ?? prompt?.content);
  if (typeof text === "string") return text ? { text: hideInCode(text) } : undefined;
  return prompt && { code: describeCode(functionIn(prompt), seen) ?? { name: prompt.constructor.name, library: true } };
}

/** What `createReactAgent` or `createAgent` was called with, if one of them built these nodes. */
function describeAgent({ agent, model_request: modelRequest }, seen) {
  const options = modelRequest && privateField(modelRequest.runnable, "#options");
  if (options?.toolClasses) {
    const middleware = options.middleware ?? [];
    const own = options.toolClasses.filter((tool) => !middleware.some((each) => each.tools?.includes(tool)));
    const described = middleware.map((each) => describeMiddleware(each, seen));
    const builtIn = middleware.filter((_, index) => described[index].builtIn);
    return {
      factory: "createAgent",
      name: options.name,
      prompt: describePrompt(options.systemMessage ?? options.systemPrompt, seen),
      tools: describeTools(own, seen),
      responseFormat: attempt(() => describeFormat(options.responseFormat)),
      middleware: described,
      builtInKeys: builtIn.flatMap(({ stateSchema }) => Object.keys(stateSchema?.shape ?? stateSchema?.fields ?? {})),
    };
  }
  const callModel = agent && functionIn(agent.runnable);
  if (!callModel || !/react_agent_executor\.c?js$/.test(locate(callModel)?.path)) return undefined;
  const scopes = scopesOf(callModel);
  const given = (name) => variableIn(scopes, name);
  return {
    factory: "createReactAgent",
    name: given("name"),
    version: given("version"),
    prompt: describePrompt(given("prompt") ?? given("stateModifier") ?? given("messageModifier"), seen),
    responseFormat: attempt(() => describeFormat(given("responseFormat"))),
  };
}

function describeFormat(format) {
  const [first] = [format].flat();
  return first && snapshot(jsonSchema(isZod(first) ? first : (first.schema ?? first)));
}

function describeMiddleware(middleware, seen) {
  const hooks = HOOKS.filter((name) => middleware[name]).map((name) => [name, middleware[name].hook ?? middleware[name]]);
  const builtIn = hooks.length > 0 && hooks.every(([, hook]) => isLibrary(locate(hook)));
  const options = Object.entries((builtIn && attempt(() => optionsOf(hooks[0][1]))) || {});
  // The app's own functions among the options are what a built-in hook uses.
  const uses = options.map(([name, value]) => ({ name, code: describeCode(value, seen) })).filter(({ code }) => code?.source);
  return {
    name: middleware.name,
    builtIn,
    // An option that is not data, such as a model or a function, is only named.
    options: Object.fromEntries(options.map(([name, value]) => [name, isData(value) ? hideInConstant(name, value) : {}])),
    hooks: Object.fromEntries(hooks.map(([name, hook]) => [name, { uses, ...describeCode(hook, seen) }])),
    tools: describeTools(middleware.tools ?? [], seen),
  };
}

/** What a built-in middleware's factory was given, as far as its hook can still see it. */
function optionsOf(hook) {
  // A parameter that has a default is in a scope of its own, around that of the factory's body.
  const scopes = scopesOf(hook).slice(0, 2);
  const whole = ["options", "userOptions", "config", "middlewareOptions"].map((name) => variableIn(scopes, name)).find(isPlain);
  // A factory that takes its options apart keeps some in these, beside functions and tools of its own.
  const { delayConfig, toolFilter, resolvedRule, ...parts } = scopes[0];
  const tools = toolFilter?.length ? toolFilter : undefined;
  const options = { piiType: resolvedRule?.piiType, ...(whole ?? { ...parts, ...delayConfig, tools }) };
  const isLibrarys = (value) => (typeof value === "function" ? isLibrary(locate(value)) : isTool(value));
  return Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined && !isLibrarys(value)));
}

/** The app's langgraph.json. Its `env` may be the variables themselves, so only a file's name is kept. */
function describeServer() {
  let folder = process.cwd();
  while (!existsSync(join(folder, "langgraph.json"))) {
    if (folder === dirname(folder) || existsSync(join(folder, ".git"))) return undefined;
    folder = dirname(folder);
  }
  const settings = JSON.parse(readFileSync(join(folder, "langgraph.json"), "utf8").trim());
  const graphs = Object.entries(settings.graphs).map(([name, entry]) => {
    const file = (entry.path ?? entry).replace(/:[^:/\\]*$/, "");
    return { name, file: fromHere(resolve(folder, file)), description: entry.description };
  });
  const { app, ...http } = settings.http ?? {};
  const { index, ...store } = settings.store ?? {};
  const code = { auth: settings.auth, ui: settings.ui, "http.app": app, "store.index": index, webhooks: settings.webhooks };
  return {
    graphs,
    env: typeof settings.env === "string" ? settings.env : undefined,
    settings: hideInConstant("settings", { http, store, checkpointer: settings.checkpointer ?? {} }).value,
    others: Object.keys(code).filter((name) => code[name]),
  };
}

const SETTINGS = [
  ...["temperature", "topP", "topK", "maxTokens", "maxOutputTokens", "maxCompletionTokens", "seed", "stop"],
  ...["stopSequences", "frequencyPenalty", "presencePenalty", "reasoningEffort", "reasoning", "thinking"],
  ...["verbosity", "timeout", "maxRetries"],
];

/** A model's provider and the settings that the app chose. Its address may hold a key, so it is only noted. */
export function modelDefinition(model) {
  const given = model.lc_kwargs ?? {};
  const chosen = SETTINGS.filter((name) => isData(given[name])).map((name) => [name, given[name]]);
  const address = given.configuration?.baseURL ?? given.baseUrl ?? given.anthropicApiUrl;
  return {
    type: attempt(() => model._llmType()),
    name: model.model ?? model.modelName,
    settings: snapshot(Object.fromEntries(chosen)),
    address: typeof address === "string" ? { env: environmentNameOf(address) } : undefined,
  };
}
