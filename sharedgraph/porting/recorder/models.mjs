// Records model requests and replies, and tool calls and results.

import { here, iterateWithin, newScope, within, wrap } from "./context.mjs";
import { modelDefinition, toolDefinition } from "./definitions.mjs";
import { learnFrom } from "./secrets.mjs";
import { ending, snapshot, valueOrCommand } from "./values.mjs";

const TOKEN_LISTENER = /^(Stream\w*MessagesHandler|event_stream_tracer)$/;
const NO_STREAM = /^(langsmith:)?nostream$/;
const SETTING =
  /^(temperature|top_?[pk]|max_?\w*tokens|\w+_?penalty|seed|stop(_?sequences)?|reasoning(_effort)?|thinking|parallel_tool_calls)$/i;

export function patchModel(prototype, { require }) {
  const canStream = (model) =>
    !model.disableStreaming && model._streamResponseChunks !== prototype._streamResponseChunks;

  /** Whether a call's tokens go to the graph's stream, or undefined if none could. */
  function reachesStream(model, options) {
    const { callbacks, tags = [] } = require("../runnables/config.cjs").ensureConfig(options);
    const handlers = callbacks?.handlers ?? callbacks ?? [];
    if (!(canStream(model) && handlers.some(({ name }) => TOKEN_LISTENER.test(name)))) return undefined;
    return ![...tags, ...(model.tags ?? []), ...(callbacks.tags ?? [])].some((tag) => NO_STREAM.test(tag));
  }

  function begin(scope, model, messages, options) {
    learnFrom(model);
    const request = {
      model: model.model ?? model.modelName,
      definition: modelDefinition(model),
      messages: snapshot(messages),
      streamed: reachesStream(model, options),
    };
    scope.models.push(Object.assign(request, offered(model, options ?? {}, require)));
    return request;
  }

  wrap(prototype, "generate", async function (call, prompts, options) {
    const { scope } = here();
    if (!scope) return call();
    const requests = prompts.map((messages) => begin(scope, this, messages, options));
    try {
      const result = await within({}, call);
      requests.forEach((request, index) => (request.reply = snapshot(result.generations[index][0]?.message)));
      return result;
    } catch (error) {
      for (const request of requests) Object.assign(request, ending(error));
      throw error;
    }
  });

  wrap(prototype, "_streamIterator", function (call, input, options) {
    const { scope } = here();
    // A model that cannot stream is invoked instead, which is recorded above.
    if (!(scope && canStream(this))) return call();
    const messages = this.constructor._convertInputToPromptValue(input).toChatMessages();
    const request = Object.assign(begin(scope, this, messages, options), { chunked: true });
    return relay(request, iterateWithin({}, call()));
  });
}

async function* relay(request, chunks) {
  let reply;
  try {
    for await (const chunk of chunks) {
      reply = reply ? reply.concat(chunk) : chunk;
      yield chunk;
    }
  } catch (error) {
    Object.assign(request, ending(error));
    throw error;
  } finally {
    request.reply = snapshot(reply);
  }
}

/** The settings, the tools and the output schema of a request. `tools` is left out if the model does not show them. */
function offered(model, options, require) {
  let sent = {};
  try {
    sent = model.invocationParams(options) ?? {};
  } catch {
    // The call itself is about to throw this, where the app can see it.
  }
  const describe = (tool) => {
    const { convertToOpenAITool } = require("../utils/function_calling.cjs");
    const spec = convertToOpenAITool(tool).function ?? tool.toolSpec ?? tool;
    const parameters = spec.parameters ?? spec.input_schema ?? spec.inputSchema?.json;
    // A provider's own tool, such as its web search, has no schema.
    return snapshot(parameters ? { name: spec.name, description: spec.description, parameters } : tool);
  };
  const tools =
    options.tools ?? sent.tools ?? sent.toolConfig?.tools ?? (Object.keys(sent).length ? [] : undefined);
  const format = (sent.response_format ?? options.response_format)?.json_schema ?? sent.text?.format;
  const schema = format?.schema ?? options.ls_structured_output_format?.schema;
  const settings = Object.entries({ ...sent, ...sent.generationConfig, ...sent.inferenceConfig });
  return {
    settings: settings.length ? snapshot(Object.fromEntries(settings.filter(([name]) => SETTING.test(name)))) : undefined,
    tools: tools?.flatMap((tool) => tool.functionDeclarations ?? [tool]).map(describe),
    toolChoice: snapshot(options.tool_choice ?? sent.tool_choice),
    outputSchema: snapshot(schema),
  };
}

export function patchTool(prototype) {
  wrap(prototype, "invoke", async function (call, input) {
    const { scope } = here();
    if (!scope) return call();
    const isCall = input?.type === "tool_call";
    const use = {
      name: this.name,
      definition: toolDefinition(this),
      id: isCall ? input.id : undefined,
      args: snapshot(isCall ? input.args : input),
      takes: this.schema?.shape && Object.keys(this.schema.shape),
      ...newScope(),
    };
    scope.tools.push(use);
    try {
      const result = await within({ scope: use }, call);
      Object.assign(use, { status: "done" }, valueOrCommand(result));
      return result;
    } catch (error) {
      Object.assign(use, ending(error));
      throw error;
    }
  });
}
