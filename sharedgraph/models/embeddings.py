"""`OpenAIEmbeddings`: texts to vectors, on OpenAI's protocol."""

from __future__ import annotations

import struct
from base64 import b64decode
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from sharedgraph.concurrency.host import BLOCKING, AsyncHost, Host, run_sync
from sharedgraph.errors import ConfigError
from sharedgraph.models.connection import Connection

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from sharedgraph.models.options import EmbeddingOptions
_MOST_TEXTS = 100  # In one request. This is Gemini's limit, and OpenAI's is higher.
_MOST_BYTES = 300_000  # OpenAI's limit on a request's tokens, each of which is at least a byte.


class OpenAIEmbeddings:
    """An embedding model at OpenAI, or at any `base_url` that speaks its protocol.

    It needs the `openai` extra, and takes keywords as `ChatOpenAI` does.

        MemoryStore(index={"embed": OpenAIEmbeddings("text-embedding-3-small"), "dims": 1536})
    """

    def __init__(self, model: str, *, provider: str = "openai", **options: Unpack[EmbeddingOptions]) -> None:
        self.model_name = model
        self.provider = provider
        self._connection = Connection("openai", provider, options)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.model_name!r}, provider={self.provider!r})"

    def embed_documents(self, texts: Sequence[str]) -> list[list[float]]:
        """A vector for each text, in order."""
        return run_sync(self._embed(BLOCKING, texts))

    async def aembed_documents(self, texts: Sequence[str]) -> list[list[float]]:
        """`embed_documents` on the running event loop."""
        return await self._embed(AsyncHost(), texts)

    def embed_query(self, text: str) -> list[float]:
        """The vector of one text."""
        return self.embed_documents([text])[0]

    async def aembed_query(self, text: str) -> list[float]:
        """`embed_query` on the running event loop."""
        return (await self.aembed_documents([text]))[0]

    async def _embed(self, host: Host, texts: Sequence[str]) -> list[list[float]]:
        if isinstance(texts, str):
            raise ConfigError("embed_documents takes a list of texts. For one text, use embed_query.")
        connection = self._connection
        vectors = []
        for batch in _batches(texts):
            body = {"encoding_format": "base64", **connection.defaults, "model": self.model_name}
            reply = await connection.post(host, "/embeddings", {**body, "input": batch})
            if not isinstance(reply, dict) or len(reply.get("data") or ()) != len(batch):
                connection.reject(self.model_name, reply)
            # Gemini leaves out an index of 0.
            for entry in sorted(reply["data"], key=lambda entry: entry.get("index") or 0):
                vectors.append(_vector(entry["embedding"]))
        return vectors


def _batches(texts: Sequence[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    total = 0
    for text in texts:
        size = len(text.encode())
        if batch and (len(batch) == _MOST_TEXTS or total + size > _MOST_BYTES):
            yield batch
            batch = []
            total = 0
        batch.append(text)
        total += size
    if batch:
        yield batch


def _vector(embedding: str | list[float]) -> list[float]:
    if not isinstance(embedding, str):
        return embedding  # Not every server packs its numbers when asked to.
    packed = b64decode(embedding)
    return list(struct.unpack(f"<{len(packed) // 4}f", packed))
