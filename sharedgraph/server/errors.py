"""Decides what a client is told when its request fails."""

import logging
from collections.abc import Mapping
from http import HTTPStatus

from sharedgraph.errors import (
    CheckpointNotFoundError,
    ScopeMismatchError,
    SharedGraphError,
    StorageError,
    ThreadBusyError,
)
from sharedgraph.program.secrets import safe_error
from sharedgraph.project.redaction import redact

_STATUSES = {ScopeMismatchError: 403, CheckpointNotFoundError: 404, ThreadBusyError: 409}

log = logging.getLogger("sharedgraph")


class HttpError(Exception):
    """A refusal, whose `detail` is meant for the client."""

    def __init__(
        self, status_code: int = 401, detail: str | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        self.status_code = status_code
        self.detail = detail or HTTPStatus(status_code).phrase
        self.headers = headers
        super().__init__(self.detail)


def not_found(kind: str, id: str) -> HttpError:
    """The same for what is missing and for what is another user's."""
    return HttpError(404, f'There is no {kind} "{id}".')


def thread_taken(id: str) -> HttpError:
    return HttpError(409, f'The thread id "{id}" is taken.')


def not_supported(what: str) -> HttpError:
    return HttpError(501, f"This server does not support {what}.")


def as_refusal(error: Exception) -> HttpError:
    """What to tell the client. A failure that is the server's own goes only to the log."""
    if isinstance(error, HttpError):
        return error
    if isinstance(error, StorageError):
        log.error("A request failed: %s", error)
        return HttpError(503, "The database cannot be used. Try again.")
    if isinstance(error, SharedGraphError):
        return HttpError(_STATUSES.get(type(error), 422), redact(str(error)))
    log.error("A request failed.", exc_info=safe_error(error))
    return HttpError(500, "The request failed. The server's log has the cause.")
