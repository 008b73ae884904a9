"""Replays the traces that were recorded on LangGraph.js. parity/README.md describes them."""

from copy import deepcopy

import pytest

from parity.oracle import goldens
from parity.oracle.compare import disagreement
from parity.oracle.corrections import RULES, corrected
from parity.oracle.departures import DEPARTURES, cut_short
from parity.oracle.runtime import Runtime
from parity.oracle.scenarios import FAMILIES, generate
from tests.support import service

RECORDED = {file.name.removesuffix(".json.gz"): goldens.load(file) for file in goldens.files()}
EVERY = [trace for traces in RECORDED.values() for trace in traces]


@pytest.fixture(params=["sync", "async"])
def runtime(request):
    return Runtime(use_async=request.param == "async")


def check(traces, runtime, backend=None):
    compared = [cut_short(corrected(trace))[0] for trace in traces]
    assert any(trace["steps"] for trace in compared)
    problems = [problem for trace in compared if (problem := disagreement(trace, runtime, backend))]
    assert not problems, f"{len(problems)} traces disagree, such as\n\n" + "\n\n".join(problems[:3])


@pytest.mark.parametrize("name", RECORDED)
def test_every_trace_agrees(name, runtime):
    check(RECORDED[name], runtime)


def test_a_sample_agrees_on_every_backend(backend, runtime):
    # The stride shares no factor with the cycles in which the generators take their features.
    check([trace for trace in EVERY if trace["checkpointer"] and not trace["store"]][::59], runtime, backend)


@pytest.mark.parametrize(
    "tag", ["users", "scopes", "delete", "send", "same_entry", "subgraph", "interrupt", "static", "fail"]
)
def test_shared_values_agree_on_every_backend(tag, backend, runtime):
    tagged = [t for t in EVERY if f"shared_{tag}" in t["tags"] and t["checkpointer"] and not cut_short(t)[1]]
    check(tagged[:1], runtime, backend)


@pytest.mark.parametrize("reason", DEPARTURES)
def test_no_trace_is_cut_short_without_need(reason):
    met = (trace for trace in EVERY if cut_short(trace)[1] == reason)
    assert any(disagreement(corrected(trace), Runtime()) for trace in met)


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.__name__)
def test_no_correction_is_made_without_need(rule):
    others = [other for other in RULES if other is not rule]
    traces = (cut_short(trace)[0] for trace in EVERY)
    changed = (trace for trace in traces if corrected(trace, [rule]) != trace)
    assert any(disagreement(corrected(trace, others), Runtime()) for trace in changed)


@pytest.mark.parametrize(
    "tamper",
    [
        lambda expect: expect["chunks"].reverse(),
        lambda expect: expect["chunks"].pop(),
        lambda expect: expect["saw"].pop(),
        lambda expect: expect["saw"][0][1].update(total=float(expect["saw"][0][1]["total"])),
        lambda expect: expect.update(error="Error"),
    ],
    ids=["order", "extra chunk", "extra node", "float", "error"],
)
def test_a_small_difference_is_noticed(tamper):
    trace = deepcopy(
        next(t for t in RECORDED["general-2"] if len(t["steps"][0]["expect"].get("chunks", ())) > 2)
    )
    assert disagreement(trace, Runtime()) is None
    tamper(trace["steps"][0]["expect"])
    assert "call 0" in disagreement(trace, Runtime())


@pytest.mark.parametrize("family", FAMILIES)
def test_the_generator_still_makes_a_recorded_seed(family):
    seed = max(int(name.partition("-")[2]) for name in RECORDED if name.startswith(family))
    graphs = {f"{seed}/{scenario['id']}": scenario["graph"] for scenario in generate(family, seed)}
    assert all(trace["graph"] == graphs[trace["id"]] for trace in RECORDED[f"{family}-{seed}"])


def test_a_new_recording_agrees(tmp_path):
    service("SHAREDGRAPH_TEST_NODE")
    for file in goldens.record(7, FAMILIES, tmp_path, count=25):
        check(goldens.load(file), Runtime())
