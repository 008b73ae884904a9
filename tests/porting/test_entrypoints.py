"""Apps that use `entrypoint` and `task` are recorded on real JS and replayed."""

import pytest

from sharedgraph import MemorySaver, assert_replays, entrypoint, interrupt, replay, task
from sharedgraph.cli import main
from tests.porting.test_scenarios import State, model, where
from tests.support import chain

APP = """
    const draftText = lg.task("draftText", async (topic) => (await new Scripted().invoke(topic)).content);
    const pay = lg.task("pay", (sum) => ({ paidSum: sum }));
    const count = chain({ count: ({ text }) => ({ log: [text.length] }) });
    const flow = lg.entrypoint({ name: "writeAll", checkpointer: new MemorySaver() }, async ({ topics }) => {
      const drafts = await Promise.all(topics.map((topic) => draftText(topic)));
      if (lg.interrupt({ drafts })) await pay(5);
      const total = (lg.getPreviousState() ?? 0) + (await count.invoke({ text: drafts.join("") })).log[0];
      return lg.entrypoint.final({ value: `${total} letters`, save: total });
    });
    for (const resume of ["yes", "again"]) {
      await flow.invoke({ topics: ["tea", "cake"] }, thread());
      await flow.invoke(new lg.Command({ resume }), thread());
    }
"""

count = chain(State, ("count", lambda state: {"log": [len(state["text"])]}))


@task
def draft_text(topic):
    return model.invoke(topic).text


def port(sum=5, paid=lambda sum: {"paid_sum": sum}, pays_first=False, remembers=True):
    pay = task(paid, name="pay")

    @entrypoint(checkpointer=MemorySaver())
    def write_all(request, *, previous):
        drafts = [each.result() for each in [draft_text(topic) for topic in request["topics"]]]
        if pays_first:
            pay(sum).result()
        if interrupt({"drafts": drafts}):
            pay(sum).result()
        total = (previous or 0) + count.invoke({"text": "".join(drafts)})["log"][0]
        return entrypoint.final(value=f"{total} letters", save=total if remembers else 0)

    return write_all


def unwritten(sum):
    raise NotImplementedError


@pytest.mark.parametrize("version", ["0.3.12", "1.7.5"])
def test_an_entrypoint_with_tasks_a_pause_a_graph_and_a_saved_value(recorded, version):
    trace = recorded(APP, version)
    result = assert_replays(trace, port())
    assert (result.runs, result.model_calls) == (4, 4)
    assert where(replay(trace, port(pays_first=True))) == (1, "write_all", "task")
    assert where(replay(trace, port(sum=6))) == (2, "write_all", "task.args[0]")
    assert where(replay(trace, port(paid=lambda sum: {}))) == (2, "write_all", "task.pay.paidSum")
    assert where(replay(trace, port(remembers=False))) == (2, "write_all", "update.__previous__")

    calls = replay(trace, port(sum=6), each_node=True).node_calls
    paths = [[each.path for each in call.differences] for call in calls if call.node == "write_all"]
    assert [each[:1] for each in paths] == [[], ["task.args[0]"], [], ["task.args[0]"]]
    assert not any(path.startswith("update") for each in paths for path in each)
    assert replay(trace, port(paid=unwritten), each_node=True).progress["write_all"] == "not_written"


def test_a_node_that_calls_a_task_and_an_entrypoint(recorded):
    trace = recorded(
        """
        const double = lg.task("double", (text) => text + text);
        const inner = lg.entrypoint("inner", (text) => double(text));
        const outer = async ({ text }) => ({ log: [await double(text), await inner.invoke("b")] });
        await chain({ outer }).invoke({ text: "a" });
        """
    )
    double = task(lambda text: text + text, name="double")
    inner = entrypoint(name="inner")(lambda text: double(text).result())
    outer = "outer", lambda state: {"log": [double(state["text"]).result(), inner.invoke("b")]}
    assert assert_replays(trace, chain(State, outer)).nodes == 2


def test_scaffold_says_that_it_writes_no_entrypoint(recorded, tmp_path, capsys):
    trace = recorded('await lg.entrypoint("add", (number) => number + 1).invoke(1);')
    assert main(["scaffold", str(trace), "-o", str(tmp_path / "port")]) == 2
    assert "has only entrypoints" in capsys.readouterr().err
