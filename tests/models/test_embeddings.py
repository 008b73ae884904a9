"""The embeddings adapter, against the strict mock."""

import pytest

from sharedgraph import ConfigError, MemoryStore, ModelError, init_embeddings


@pytest.fixture
def embeddings(server):
    return init_embeddings("text-embedding-3-small", base_url=server.url, dimensions=5)


def test_a_store_searches_with_it(embeddings, server, through):
    store = through(MemoryStore(index={"embed": embeddings, "dims": 5, "fields": ["text"]}))
    for text in "banana", "kiwi":
        store.put(("fruit",), text, {"text": text})
    assert [item.key for item in store.search(("fruit",), query="pili")] == ["kiwi", "banana"]
    assert server.bodies[0]["dimensions"] == 5


@pytest.mark.parametrize("encoding", ["base64", "float"])
def test_many_texts_and_long_ones_go_in_batches_and_keep_their_order(server, through, encoding):
    texts = ["a" * i for i in range(1, 250)] + ["e " * 8000] * 40
    embeddings = through(
        init_embeddings("gemini-embedding-001", base_url=server.url, encoding_format=encoding)
    )
    assert embeddings.embed_documents(texts) == [server.embed(text) for text in texts]
    assert embeddings.embed_documents([]) == []
    assert embeddings.embed_query("oui") == [0, 0, 1, 1, 1]


def test_a_deployment_on_azure(server):
    embeddings = init_embeddings("azure_openai:prod", azure_endpoint=server.url, api_version="2024-10-21")
    assert embeddings.embed_query("a") == [1, 0, 0, 0, 0]
    assert server.paths == ["/openai/deployments/prod/embeddings?api-version=2024-10-21"]


def test_bad_input_and_a_bad_answer_are_named(embeddings, server):
    with pytest.raises(ConfigError, match="embed_query"):
        embeddings.embed_documents("one text")
    with pytest.raises(ConfigError, match="no embedding models"):
        init_embeddings("anthropic:any")
    server.replies = [("text/html", "Log in")]
    with pytest.raises(ModelError, match="Log in"):
        embeddings.embed_query("hi")
