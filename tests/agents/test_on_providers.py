"""Structured answers and prompt caching, against the strict mock of each provider."""

import pytest

from sharedgraph import (
    AnthropicPromptCachingMiddleware,
    ConfigError,
    ModelFallbackMiddleware,
    ProviderStrategy,
    create_agent,
)
from tests.agents.support import HI
from tests.agents.test_agent import Total, add
from tests.agents.test_hooks import Refusal
from tests.models.conftest import server as server
from tests.models.wire import Reply

ADDING = Reply(calls=[("add", '{"a": 1, "b": 2}')])
# Where each protocol takes the schema of a reply's text.
FORMATS = {"completions": "response_format", "responses": "text", "anthropic": "output_config"}


@pytest.mark.parametrize("protocol", FORMATS)
def test_the_provider_is_given_the_schema_beside_the_tools(server, protocol):
    server.replies = [ADDING, Reply('{"value": 3}')]
    agent = create_agent(server.model(protocol), [add], response_format=ProviderStrategy(Total))
    assert agent.invoke(HI)["structured_response"] == Total(value=3)
    body = server.bodies[1]
    assert (len(body["tools"]), "value" in str(body[FORMATS[protocol]])) == (1, True)


@pytest.mark.parametrize("schema", [Total, Total | Refusal])
@pytest.mark.parametrize("protocol", FORMATS)
def test_a_thread_goes_on_after_an_answer_by_tool(server, protocol, schema):
    server.replies = [Reply(calls=[("Total", '{"value": 3}')]), Reply(calls=[("Total", '{"value": 4}')])]
    agent = create_agent(server.model(protocol), [add], response_format=schema)
    messages = agent.invoke(HI)["messages"]
    assert agent.invoke({"messages": [*messages, "more"]})["structured_response"] == Total(value=4)
    assert "response_format" not in server.bodies[0] and "text" not in server.bodies[0]


def test_only_claude_is_asked_to_cache(server):
    server.replies = [ADDING, 400, Reply("done")]
    caching = AnthropicPromptCachingMiddleware(ttl="1h", unsupported_model_behavior="raise")
    middleware = [caching, ModelFallbackMiddleware(server.model("completions"))]
    create_agent(server.model("anthropic"), [add], middleware=middleware).invoke(HI)
    wanted = {"type": "ephemeral", "ttl": "1h"}
    assert [body.get("cache_control") for body in server.bodies] == [None, wanted, None]
    with pytest.raises(ConfigError, match="needs a Claude model"):
        create_agent(server.model("completions"), middleware=[caching]).invoke(HI)
