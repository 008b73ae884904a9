"""Runs a program. These names are all that other packages may use of it.

| To | Use |
|---|---|
| Run a graph, or edit its thread | `RunHandle`, with a `Listener` for its stream |
| Read a thread | `Reader` |
| Reach the run from a node, a model or a tool | `NodeContext`, sub-tasks and `start_task` |
| Watch runs | `Instrument` |
| Write rows that a run can go on from, as the importer does | `TaskResult` and the labels |
"""

from sharedgraph.engine.called_tasks import start_subtask, start_task
from sharedgraph.engine.clock import note_progress
from sharedgraph.engine.context import (
    NodeContext,
    blocking_host,
    current_context,
    current_instruments,
    get_config,
    get_runtime,
    get_store,
    get_stream_writer,
    interrupt,
    require_context,
    without_secrets,
)
from sharedgraph.engine.events import (
    EventListener,
    StreamEvent,
    adispatch_custom_event,
    dispatch_custom_event,
)
from sharedgraph.engine.handle import RunHandle
from sharedgraph.engine.instruments import (
    FunctionCall,
    Instrument,
    ModelCall,
    Resources,
    ToolCall,
    around,
    watching,
)
from sharedgraph.engine.interrupts import is_answer_map, open_interrupt_ids
from sharedgraph.engine.labels import label_by_place, labelled, make_label
from sharedgraph.engine.listeners import Listener
from sharedgraph.engine.pushing import push_message
from sharedgraph.engine.result import TaskResult
from sharedgraph.engine.rounds import SubtaskSpec
from sharedgraph.engine.runtime import ExecutionInfo, Runtime, ServerInfo, StreamWriter
from sharedgraph.engine.signals import Handoff, Paused
from sharedgraph.engine.snapshots import Reader, StateSnapshot, TaskSnapshot, by_key
from sharedgraph.engine.subtasks import gather
from sharedgraph.engine.views import RunView, TaskView

__all__ = [
    "EventListener",
    "ExecutionInfo",
    "FunctionCall",
    "Handoff",
    "Instrument",
    "Listener",
    "ModelCall",
    "NodeContext",
    "Paused",
    "Reader",
    "Resources",
    "RunHandle",
    "RunView",
    "Runtime",
    "ServerInfo",
    "StateSnapshot",
    "StreamEvent",
    "StreamWriter",
    "SubtaskSpec",
    "TaskResult",
    "TaskSnapshot",
    "TaskView",
    "ToolCall",
    "adispatch_custom_event",
    "around",
    "blocking_host",
    "by_key",
    "current_context",
    "current_instruments",
    "dispatch_custom_event",
    "gather",
    "get_config",
    "get_runtime",
    "get_store",
    "get_stream_writer",
    "interrupt",
    "is_answer_map",
    "label_by_place",
    "labelled",
    "make_label",
    "note_progress",
    "open_interrupt_ids",
    "push_message",
    "require_context",
    "start_subtask",
    "start_task",
    "watching",
    "without_secrets",
]
