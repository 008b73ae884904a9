"""What becomes of a tool's exception, besides the message that the model gets."""

import logging

import pytest
from celery.exceptions import SoftTimeLimitExceeded

from sharedgraph import START, MessagesState, RetryPolicy, StateGraph, create_agent
from tests.agents.support import HI, calling, results


def test_a_bug_is_a_warning_with_its_traceback_and_a_models_mistake_is_not(through, caplog):
    def broken():
        """Has a bug."""
        return {}["key"]

    caplog.set_level(logging.INFO, "sharedgraph")
    state = through(create_agent(calling(("broken", {}), ("missing", {})), [broken])).invoke(HI)
    assert len(results(state)) == 2
    [warning] = [record for record in caplog.records if record.levelname == "WARNING"]
    assert (warning.name, warning.exc_info[0]) == ("sharedgraph", KeyError)
    assert 'return {}["key"]' in caplog.text and "'missing' failed" in caplog.text


def times_out():
    """Stands for code that is running when Celery's signal comes."""
    raise SoftTimeLimitExceeded


def wraps_it():
    """As an HTTP client does."""
    raise ConnectionError from SoftTimeLimitExceeded()


@pytest.mark.parametrize("policy", [True, "Try again.", Exception, str])
@pytest.mark.parametrize("slow", [times_out, wraps_it])
def test_a_time_limit_is_not_for_the_model(slow, policy):
    model = calling((slow.__name__, {}))
    with pytest.raises((SoftTimeLimitExceeded, ConnectionError)):
        create_agent(model, [slow], handle_tool_errors=policy).invoke(HI)
    assert len(model.calls) == 1


def test_a_time_limit_is_not_retried():
    attempts = []

    def node(state):
        attempts.append(1)
        times_out()

    builder = StateGraph(MessagesState).add_node(node, retry_policy=RetryPolicy(retry_on=Exception))
    with pytest.raises(SoftTimeLimitExceeded):
        builder.add_edge(START, "node").compile().invoke(HI)
    assert attempts == [1]
