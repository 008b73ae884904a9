"""A request as a route gets it: authenticated, and with its body read within the limits."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import orjson
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.types import Message, Receive, Scope

from sharedgraph.concurrency.host import AsyncHost
from sharedgraph.project.settings import describe_mistakes
from sharedgraph.server.access import Caller, call_handler
from sharedgraph.server.auth import Auth, User
from sharedgraph.server.errors import HttpError, log
from sharedgraph.server.service import Service

MAX_BODY_BYTES = 10 << 20
MAX_BODY_DEPTH = 64

_LIST_PARAMETERS = ("select", "stream_mode")

B = TypeVar("B", bound=BaseModel)
T = TypeVar("T")


class ApiRequest:
    """One request to one route. It has no `caller` until `authenticate` has returned."""

    caller: Caller

    def __init__(self, service: Service, scope: Scope, receive: Receive) -> None:
        self.service = service
        self.http = Request(scope, _limited(receive))
        self.path: dict[str, str] = self.http.path_params
        self.host = AsyncHost()

    async def authenticate(self, auth: Auth | None) -> None:
        if auth is None:
            self.caller = Caller()
            return
        assert auth.authenticator
        arguments = {name: await self._auth_argument(name) for name in auth.parameters}
        try:
            returned = await call_handler(auth.authenticator, **arguments)
        except HttpError:
            raise
        except Exception as error:
            # Its text may quote the credential.
            log.warning("A request was refused, because authenticate raised %s.", type(error).__name__)
            raise HttpError(401) from None
        self.caller = Caller(auth, User.read(returned))

    async def _auth_argument(self, name: str) -> Any:
        http = self.http
        if name == "body":
            return await self.json()
        return {
            "request": http,
            "authorization": http.headers.get("authorization"),
            "headers": dict(http.headers.raw),
            "method": http.method,
            "path": http.scope["path"],
            "path_params": self.path,
            "query_params": http.query_params,
        }[name]

    async def json(self) -> Any:
        """The body, whatever its content type says."""
        _check_size(int(self.http.headers.get("content-length", 0)))
        try:
            value = orjson.loads(await self.http.body() or b"{}")
        except orjson.JSONDecodeError as error:
            raise HttpError(422, f"The body is not JSON: {error}.") from None
        except ClientDisconnect:
            raise HttpError(400, "The body was cut short.") from None
        _check_depth(value)
        return value

    async def body(self, model: type[B]) -> B:
        return checked(model, await self.json())

    def query(self, model: type[B]) -> B:
        given = self.http.query_params
        fields: dict[str, Any] = {name: value for name, value in given.items() if value}
        for name in fields.keys() & _LIST_PARAMETERS:
            # Python's SDK repeats the parameter, and JS's may send one list as JSON.
            fields[name] = given.getlist(name)
            with suppress(orjson.JSONDecodeError):
                fields[name] = orjson.loads(given[name])
        return checked(model, fields)

    async def blocking(self, fn: Callable[..., T], *args: Any) -> T:
        """Call the database, off the event loop."""
        return await self.host.storage(True, fn, *args)


def checked(model: type[B], fields: Any) -> B:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise HttpError(422, describe_mistakes(error)) from None


def _limited(receive: Receive) -> Receive:
    """A body may come in chunks, with no length in front."""
    size = 0

    async def receive_within_limit() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        _check_size(size)
        return message

    return receive_within_limit


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise HttpError(413, f"The body is larger than {MAX_BODY_BYTES:,} bytes.")


def _check_depth(value: Any) -> None:
    level = [[value]]
    for _ in range(MAX_BODY_DEPTH + 1):
        children = (each.values() if isinstance(each, dict) else each for each in level)
        level = [child for each in children for child in each if child and type(child) in (dict, list)]
        if not level:
            return
    raise HttpError(422, f"The body is nested more than {MAX_BODY_DEPTH} levels deep.")
