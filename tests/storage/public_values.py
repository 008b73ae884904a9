"""An instance of each public data class of release 0.1.0, which saved them in `format1_classes.db`."""

from datetime import datetime, timezone

import sharedgraph as sg

WHEN = datetime(2026, 1, 1, tzinfo=timezone.utc)


def public_values():
    asked = sg.Interrupt("ok?", "1")
    task = sg.TaskSnapshot("id", "node", ("__pregel_pull", "node"), interrupts=(asked,))
    return [
        sg.AIMessageChunk("a"),
        sg.CachePolicy(ttl=1),
        sg.Command(update={"a": sg.Overwrite(1)}, goto=sg.Send("node", 1)),
        sg.GetOp(("a",), "b"),
        sg.ImportReport(),
        sg.Item(namespace=("a",), key="b", value={"c": 1}, created_at=WHEN, updated_at=WHEN),
        sg.ListNamespacesOp(),
        sg.ModelCall(None, [sg.HumanMessage("a")], (), {}),
        sg.ModelRequest(None, "a", [], (), None, {}, {}, None),
        sg.PutOp(("a",), "b", {"c": 1}),
        sg.ReplayResult(),
        sg.RetryPolicy(retry_on=()),
        sg.Runtime("a", None, None, {}),
        sg.SearchOp(("a",)),
        sg.SharedValue.on("user_id"),
        sg.StateSnapshot({"a": 1}, ("node",), {}, tasks=(task,)),
        sg.ThreadInfo("t", {"user_id": "1"}, WHEN),
        sg.ToolCallRequest({}, None, {}, None),
        sg.ToolRuntime({}, None, None, {}, "1", None),
    ]
