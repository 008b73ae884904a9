"""Run LangGraph.js graphs in Python, with state that each user's threads share.

Every public name is imported from here, and its module loads on first use. Type checkers read the
imports and Python reads the table below them. `tests/test_imports.py` keeps the two in step.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sharedgraph.agents.agent import create_agent as create_agent
    from sharedgraph.agents.injection import InjectedState as InjectedState
    from sharedgraph.agents.injection import InjectedStore as InjectedStore
    from sharedgraph.agents.injection import InjectedToolArg as InjectedToolArg
    from sharedgraph.agents.injection import InjectedToolCallId as InjectedToolCallId
    from sharedgraph.agents.injection import ToolRuntime as ToolRuntime
    from sharedgraph.agents.mcp.tools import MCPTools as MCPTools
    from sharedgraph.agents.mcp.tools import amcp_tools as amcp_tools
    from sharedgraph.agents.mcp.tools import mcp_tools as mcp_tools
    from sharedgraph.agents.middleware.approval import HumanInTheLoopMiddleware as HumanInTheLoopMiddleware
    from sharedgraph.agents.middleware.approval import InterruptOnConfig as InterruptOnConfig
    from sharedgraph.agents.middleware.base import AgentMiddleware as AgentMiddleware
    from sharedgraph.agents.middleware.context_editing import ClearToolUsesEdit as ClearToolUsesEdit
    from sharedgraph.agents.middleware.context_editing import (
        ContextEditingMiddleware as ContextEditingMiddleware,
    )
    from sharedgraph.agents.middleware.decorators import after_agent as after_agent
    from sharedgraph.agents.middleware.decorators import after_model as after_model
    from sharedgraph.agents.middleware.decorators import before_agent as before_agent
    from sharedgraph.agents.middleware.decorators import before_model as before_model
    from sharedgraph.agents.middleware.decorators import dynamic_prompt as dynamic_prompt
    from sharedgraph.agents.middleware.decorators import hook_config as hook_config
    from sharedgraph.agents.middleware.decorators import wrap_model_call as wrap_model_call
    from sharedgraph.agents.middleware.decorators import wrap_tool_call as wrap_tool_call
    from sharedgraph.agents.middleware.limits import (
        ModelCallLimitExceededError as ModelCallLimitExceededError,
    )
    from sharedgraph.agents.middleware.limits import ModelCallLimitMiddleware as ModelCallLimitMiddleware
    from sharedgraph.agents.middleware.limits import ToolCallLimitExceededError as ToolCallLimitExceededError
    from sharedgraph.agents.middleware.limits import ToolCallLimitMiddleware as ToolCallLimitMiddleware
    from sharedgraph.agents.middleware.pii import PIIDetectionError as PIIDetectionError
    from sharedgraph.agents.middleware.pii import PIIMiddleware as PIIMiddleware
    from sharedgraph.agents.middleware.prompt_caching import (
        AnthropicPromptCachingMiddleware as AnthropicPromptCachingMiddleware,
    )
    from sharedgraph.agents.middleware.requests import ExtendedModelResponse as ExtendedModelResponse
    from sharedgraph.agents.middleware.requests import ModelRequest as ModelRequest
    from sharedgraph.agents.middleware.requests import ModelResponse as ModelResponse
    from sharedgraph.agents.middleware.requests import ToolCallRequest as ToolCallRequest
    from sharedgraph.agents.middleware.retries import ModelFallbackMiddleware as ModelFallbackMiddleware
    from sharedgraph.agents.middleware.retries import ModelRetryMiddleware as ModelRetryMiddleware
    from sharedgraph.agents.middleware.retries import ToolRetryMiddleware as ToolRetryMiddleware
    from sharedgraph.agents.middleware.summarization import SummarizationMiddleware as SummarizationMiddleware
    from sharedgraph.agents.middleware.todos import TodoListMiddleware as TodoListMiddleware
    from sharedgraph.agents.middleware.tool_selection import (
        LLMToolSelectorMiddleware as LLMToolSelectorMiddleware,
    )
    from sharedgraph.agents.react import create_react_agent as create_react_agent
    from sharedgraph.agents.state import AgentState as AgentState
    from sharedgraph.agents.state import OmitFromInput as OmitFromInput
    from sharedgraph.agents.state import OmitFromOutput as OmitFromOutput
    from sharedgraph.agents.state import PrivateStateAttr as PrivateStateAttr
    from sharedgraph.agents.strategies import ProviderStrategy as ProviderStrategy
    from sharedgraph.agents.strategies import ToolStrategy as ToolStrategy
    from sharedgraph.agents.tool_node import ToolNode as ToolNode
    from sharedgraph.agents.tool_node import tools_condition as tools_condition
    from sharedgraph.agents.tools import Tool as Tool
    from sharedgraph.agents.tools import ToolArgumentsError as ToolArgumentsError
    from sharedgraph.agents.tools import ToolServerError as ToolServerError
    from sharedgraph.agents.tools import tool as tool
    from sharedgraph.agents.trim import trim_messages as trim_messages
    from sharedgraph.codec import register_type as register_type
    from sharedgraph.concurrency.futures import TaskFuture as TaskFuture
    from sharedgraph.control import END as END
    from sharedgraph.control import START as START
    from sharedgraph.control import CachePolicy as CachePolicy
    from sharedgraph.control import Command as Command
    from sharedgraph.control import Interrupt as Interrupt
    from sharedgraph.control import NodeError as NodeError
    from sharedgraph.control import RetryPolicy as RetryPolicy
    from sharedgraph.control import RunControl as RunControl
    from sharedgraph.control import Send as Send
    from sharedgraph.control import StateUpdate as StateUpdate
    from sharedgraph.control import TimeoutPolicy as TimeoutPolicy
    from sharedgraph.deploy.celery.register import RemoteGraph as RemoteGraph
    from sharedgraph.deploy.celery.register import register_graph as register_graph
    from sharedgraph.deploy.celery.remote_run import RemoteRun as RemoteRun
    from sharedgraph.deploy.celery.waking import BrokerError as BrokerError
    from sharedgraph.deploy.tracing import enable_tracing as enable_tracing
    from sharedgraph.engine import ExecutionInfo as ExecutionInfo
    from sharedgraph.engine import Instrument as Instrument
    from sharedgraph.engine import ModelCall as ModelCall
    from sharedgraph.engine import Runtime as Runtime
    from sharedgraph.engine import ServerInfo as ServerInfo
    from sharedgraph.engine import StateSnapshot as StateSnapshot
    from sharedgraph.engine import StreamEvent as StreamEvent
    from sharedgraph.engine import StreamWriter as StreamWriter
    from sharedgraph.engine import TaskSnapshot as TaskSnapshot
    from sharedgraph.engine import adispatch_custom_event as adispatch_custom_event
    from sharedgraph.engine import dispatch_custom_event as dispatch_custom_event
    from sharedgraph.engine import get_config as get_config
    from sharedgraph.engine import get_runtime as get_runtime
    from sharedgraph.engine import get_store as get_store
    from sharedgraph.engine import get_stream_writer as get_stream_writer
    from sharedgraph.engine import interrupt as interrupt
    from sharedgraph.engine import push_message as push_message
    from sharedgraph.engine import watching as watching
    from sharedgraph.errors import AsyncNodeError as AsyncNodeError
    from sharedgraph.errors import CheckpointNotFoundError as CheckpointNotFoundError
    from sharedgraph.errors import ConfigError as ConfigError
    from sharedgraph.errors import GraphDrained as GraphDrained
    from sharedgraph.errors import GraphRecursionError as GraphRecursionError
    from sharedgraph.errors import InvalidGraphError as InvalidGraphError
    from sharedgraph.errors import InvalidMessageError as InvalidMessageError
    from sharedgraph.errors import InvalidUpdateError as InvalidUpdateError
    from sharedgraph.errors import LeaseLostError as LeaseLostError
    from sharedgraph.errors import MissingExtraError as MissingExtraError
    from sharedgraph.errors import MissingScopeError as MissingScopeError
    from sharedgraph.errors import NodeTimeoutError as NodeTimeoutError
    from sharedgraph.errors import ResumeError as ResumeError
    from sharedgraph.errors import RunConflictError as RunConflictError
    from sharedgraph.errors import ScopeMismatchError as ScopeMismatchError
    from sharedgraph.errors import SerializationError as SerializationError
    from sharedgraph.errors import SharedGraphError as SharedGraphError
    from sharedgraph.errors import StepTimeoutError as StepTimeoutError
    from sharedgraph.errors import StorageError as StorageError
    from sharedgraph.errors import ThreadBusyError as ThreadBusyError
    from sharedgraph.errors import UnknownNodeError as UnknownNodeError
    from sharedgraph.graph.builder import StateGraph as StateGraph
    from sharedgraph.graph.compiled import CompiledStateGraph as CompiledStateGraph
    from sharedgraph.graph.functional import entrypoint as entrypoint
    from sharedgraph.graph.functional import task as task
    from sharedgraph.messages import REMOVE_ALL_MESSAGES as REMOVE_ALL_MESSAGES
    from sharedgraph.messages import AIMessage as AIMessage
    from sharedgraph.messages import AnyMessage as AnyMessage
    from sharedgraph.messages import BaseMessage as BaseMessage
    from sharedgraph.messages import HumanMessage as HumanMessage
    from sharedgraph.messages import RemoveMessage as RemoveMessage
    from sharedgraph.messages import SystemMessage as SystemMessage
    from sharedgraph.messages import ToolMessage as ToolMessage
    from sharedgraph.models.anthropic import ChatAnthropic as ChatAnthropic
    from sharedgraph.models.base import ChatModel as ChatModel
    from sharedgraph.models.chunks import AIMessageChunk as AIMessageChunk
    from sharedgraph.models.embeddings import OpenAIEmbeddings as OpenAIEmbeddings
    from sharedgraph.models.errors import IncompleteReplyError as IncompleteReplyError
    from sharedgraph.models.errors import ModelError as ModelError
    from sharedgraph.models.errors import StructuredOutputError as StructuredOutputError
    from sharedgraph.models.openai import AzureChatOpenAI as AzureChatOpenAI
    from sharedgraph.models.openai import ChatOpenAI as ChatOpenAI
    from sharedgraph.models.providers import init_chat_model as init_chat_model
    from sharedgraph.models.providers import init_embeddings as init_embeddings
    from sharedgraph.models.scripted import ScriptedModel as ScriptedModel
    from sharedgraph.porting.importer.importing import import_js as import_js
    from sharedgraph.porting.importer.report import ImportReport as ImportReport
    from sharedgraph.porting.replay.replayer import replay as replay
    from sharedgraph.porting.replay.results import ReplayResult as ReplayResult
    from sharedgraph.porting.stringify import json_stringify as json_stringify
    from sharedgraph.porting.testing.assertions import assert_no_leaks as assert_no_leaks
    from sharedgraph.porting.testing.assertions import assert_replays as assert_replays
    from sharedgraph.porting.testing.snapshots import GraphSnapshotExtension as GraphSnapshotExtension
    from sharedgraph.program.config import RunnableConfig as RunnableConfig
    from sharedgraph.runs.failures import DeliveryError as DeliveryError
    from sharedgraph.runs.failures import RemoteError as RemoteError
    from sharedgraph.runs.failures import RunCancelledError as RunCancelledError
    from sharedgraph.runs.failures import RunNotFoundError as RunNotFoundError
    from sharedgraph.runs.failures import StillRunningError as StillRunningError
    from sharedgraph.server.app import AgentServer as AgentServer
    from sharedgraph.server.auth import Auth as Auth
    from sharedgraph.state.annotation import Annotation as Annotation
    from sharedgraph.state.chat import MessagesAnnotation as MessagesAnnotation
    from sharedgraph.state.chat import MessagesState as MessagesState
    from sharedgraph.state.lazy import SharedEntries as SharedEntries
    from sharedgraph.state.reducers import Overwrite as Overwrite
    from sharedgraph.state.reducers import add_messages as add_messages
    from sharedgraph.state.shared import SharedValue as SharedValue
    from sharedgraph.state.untracked import UntrackedValue as UntrackedValue
    from sharedgraph.storage.cache import MemoryCache as MemoryCache
    from sharedgraph.storage.items import GetOp as GetOp
    from sharedgraph.storage.items import ListNamespacesOp as ListNamespacesOp
    from sharedgraph.storage.items import PutOp as PutOp
    from sharedgraph.storage.items import Record as Record
    from sharedgraph.storage.items import SearchOp as SearchOp
    from sharedgraph.storage.memory_saver import InMemorySaver as InMemorySaver
    from sharedgraph.storage.memory_saver import MemorySaver as MemorySaver
    from sharedgraph.storage.memory_store import InMemoryStore as InMemoryStore
    from sharedgraph.storage.memory_store import MemoryStore as MemoryStore
    from sharedgraph.storage.rows import Checkpoint as Checkpoint
    from sharedgraph.storage.rows import OwnerRow as OwnerRow
    from sharedgraph.storage.rows import RunRow as RunRow
    from sharedgraph.storage.rows import TaskRow as TaskRow
    from sharedgraph.storage.rows import group_rows as group_rows
    from sharedgraph.storage.saver import BaseSaver as BaseSaver
    from sharedgraph.storage.saver import Lease as Lease
    from sharedgraph.storage.saver import ThreadInfo as ThreadInfo
    from sharedgraph.storage.serialize import PackedRow as PackedRow
    from sharedgraph.storage.serialize import RowSerializer as RowSerializer
    from sharedgraph.storage.sql.postgres import PostgresSaver as PostgresSaver
    from sharedgraph.storage.sql.postgres import PostgresStore as PostgresStore
    from sharedgraph.storage.sql.sqlite import SqliteSaver as SqliteSaver
    from sharedgraph.storage.sql.sqlite import SqliteStore as SqliteStore
    from sharedgraph.storage.store import BaseStore as BaseStore
    from sharedgraph.storage.store import Item as Item
    from sharedgraph.storage.store_backend import Change as Change
    from sharedgraph.storage.store_backend import Receipt as Receipt
    from sharedgraph.storage.testing import SaverConformance as SaverConformance
    from sharedgraph.storage.testing import SearchConformance as SearchConformance
    from sharedgraph.storage.testing import StoreConformance as StoreConformance

_NAMES_BY_MODULE = {
    "agents.agent": ["create_agent"],
    "agents.injection": [
        "InjectedState",
        "InjectedStore",
        "InjectedToolArg",
        "InjectedToolCallId",
        "ToolRuntime",
    ],
    "agents.mcp.tools": ["MCPTools", "amcp_tools", "mcp_tools"],
    "agents.middleware.approval": ["HumanInTheLoopMiddleware", "InterruptOnConfig"],
    "agents.middleware.base": ["AgentMiddleware"],
    "agents.middleware.context_editing": ["ClearToolUsesEdit", "ContextEditingMiddleware"],
    "agents.middleware.decorators": [
        "after_agent",
        "after_model",
        "before_agent",
        "before_model",
        "dynamic_prompt",
        "hook_config",
        "wrap_model_call",
        "wrap_tool_call",
    ],
    "agents.middleware.limits": [
        "ModelCallLimitExceededError",
        "ModelCallLimitMiddleware",
        "ToolCallLimitExceededError",
        "ToolCallLimitMiddleware",
    ],
    "agents.middleware.pii": ["PIIDetectionError", "PIIMiddleware"],
    "agents.middleware.prompt_caching": ["AnthropicPromptCachingMiddleware"],
    "agents.middleware.requests": [
        "ExtendedModelResponse",
        "ModelRequest",
        "ModelResponse",
        "ToolCallRequest",
    ],
    "agents.middleware.retries": ["ModelFallbackMiddleware", "ModelRetryMiddleware", "ToolRetryMiddleware"],
    "agents.middleware.summarization": ["SummarizationMiddleware"],
    "agents.middleware.todos": ["TodoListMiddleware"],
    "agents.middleware.tool_selection": ["LLMToolSelectorMiddleware"],
    "agents.react": ["create_react_agent"],
    "agents.state": ["AgentState", "OmitFromInput", "OmitFromOutput", "PrivateStateAttr"],
    "agents.strategies": ["ProviderStrategy", "ToolStrategy"],
    "agents.tool_node": ["ToolNode", "tools_condition"],
    "agents.tools": ["Tool", "ToolArgumentsError", "ToolServerError", "tool"],
    "agents.trim": ["trim_messages"],
    "codec": ["register_type"],
    "concurrency.futures": ["TaskFuture"],
    "control": [
        "CachePolicy",
        "Command",
        "END",
        "Interrupt",
        "NodeError",
        "RetryPolicy",
        "RunControl",
        "START",
        "Send",
        "StateUpdate",
        "TimeoutPolicy",
    ],
    "deploy.celery.register": ["RemoteGraph", "register_graph"],
    "runs.failures": [
        "DeliveryError",
        "RemoteError",
        "RunCancelledError",
        "RunNotFoundError",
        "StillRunningError",
    ],
    "deploy.celery.waking": ["BrokerError"],
    "deploy.celery.remote_run": ["RemoteRun"],
    "deploy.tracing": ["enable_tracing"],
    "engine": [
        "ExecutionInfo",
        "Instrument",
        "ModelCall",
        "Runtime",
        "ServerInfo",
        "StateSnapshot",
        "StreamEvent",
        "StreamWriter",
        "TaskSnapshot",
        "adispatch_custom_event",
        "dispatch_custom_event",
        "get_config",
        "get_runtime",
        "get_store",
        "get_stream_writer",
        "interrupt",
        "push_message",
        "watching",
    ],
    "errors": [
        "AsyncNodeError",
        "CheckpointNotFoundError",
        "ConfigError",
        "GraphDrained",
        "GraphRecursionError",
        "InvalidGraphError",
        "InvalidMessageError",
        "InvalidUpdateError",
        "LeaseLostError",
        "MissingExtraError",
        "MissingScopeError",
        "NodeTimeoutError",
        "ResumeError",
        "RunConflictError",
        "ScopeMismatchError",
        "SerializationError",
        "SharedGraphError",
        "StepTimeoutError",
        "StorageError",
        "ThreadBusyError",
        "UnknownNodeError",
    ],
    "graph.builder": ["StateGraph"],
    "graph.functional": ["entrypoint", "task"],
    "graph.compiled": ["CompiledStateGraph"],
    "messages": [
        "REMOVE_ALL_MESSAGES",
        "AIMessage",
        "AnyMessage",
        "BaseMessage",
        "HumanMessage",
        "RemoveMessage",
        "SystemMessage",
        "ToolMessage",
    ],
    "models.anthropic": ["ChatAnthropic"],
    "models.base": ["ChatModel"],
    "models.chunks": ["AIMessageChunk"],
    "models.embeddings": ["OpenAIEmbeddings"],
    "models.errors": ["IncompleteReplyError", "ModelError", "StructuredOutputError"],
    "models.openai": ["AzureChatOpenAI", "ChatOpenAI"],
    "models.providers": ["init_chat_model", "init_embeddings"],
    "models.scripted": ["ScriptedModel"],
    "porting.importer.importing": ["import_js"],
    "porting.importer.report": ["ImportReport"],
    "porting.stringify": ["json_stringify"],
    "porting.replay.replayer": ["replay"],
    "porting.replay.results": ["ReplayResult"],
    "porting.testing.snapshots": ["GraphSnapshotExtension"],
    "porting.testing.assertions": ["assert_no_leaks", "assert_replays"],
    "program.config": ["RunnableConfig"],
    "server.app": ["AgentServer"],
    "server.auth": ["Auth"],
    "state.annotation": ["Annotation"],
    "state.chat": ["MessagesAnnotation", "MessagesState"],
    "state.reducers": ["Overwrite", "add_messages"],
    "state.lazy": ["SharedEntries"],
    "state.untracked": ["UntrackedValue"],
    "state.shared": ["SharedValue"],
    "storage.cache": ["MemoryCache"],
    "storage.items": ["GetOp", "ListNamespacesOp", "PutOp", "Record", "SearchOp"],
    "storage.memory_saver": ["InMemorySaver", "MemorySaver"],
    "storage.memory_store": ["InMemoryStore", "MemoryStore"],
    "storage.rows": ["Checkpoint", "OwnerRow", "RunRow", "TaskRow", "group_rows"],
    "storage.saver": ["BaseSaver", "Lease", "ThreadInfo"],
    "storage.serialize": ["PackedRow", "RowSerializer"],
    "storage.sql.postgres": ["PostgresSaver", "PostgresStore"],
    "storage.sql.sqlite": ["SqliteSaver", "SqliteStore"],
    "storage.store": ["BaseStore", "Item"],
    "storage.store_backend": ["Change", "Receipt"],
    "storage.testing": ["SaverConformance", "SearchConformance", "StoreConformance"],
}
_NEED_AN_EXTRA = {
    "agents.mcp.tools",
    "deploy.celery.register",
    "deploy.celery.remote_run",
    "deploy.celery.waking",
    "deploy.tracing",
    "porting.testing.snapshots",
    "server.app",
    "storage.sql.postgres",
    "storage.testing",
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

if not TYPE_CHECKING:
    # `import *` must work on a plain install, so it leaves out the names that cannot load without an extra.
    __all__ = sorted(name for name, module in _MODULES.items() if module not in _NEED_AN_EXTRA)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'sharedgraph' has no attribute {name!r}")
        value = getattr(_import_module(f"sharedgraph.{_MODULES[name]}"), name)
        globals()[name] = value
        return value


def __dir__() -> list[str]:
    return sorted(_MODULES)
