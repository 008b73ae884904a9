// Records model requests and replies, and tool calls and results.

import { here, iterateWithin, newScope, within, wrap } from "./context.mjs";
import { learnFrom } from "./secrets.mjs";
import { ending, snapshot, valueOrCommand } from "./values.mjs";

export function patchModel(prototype, { require }) {
  function begin(scope, model, messages, options) {
    learnFrom(model);
    const request = {
      model: model.model ?? model.modelName,
      messages: snapshot(messages),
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
    if (!scope || this.disableStreaming || this._streamResponseChunks === prototype._streamResponseChunks)
      return call();
    const messages = this.constructor._convertInputToPromptValue(input).toChatMessages();
    return relay(begin(scope, this, messages, options), iterateWithin({}, call()));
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

/** The tools and the output schema of a request. `tools` is left out if the model does not show them. */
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
  return {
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
      id: isCall ? input.id : undefined,
      args: snapshot(isCall ? input.args : input),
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
