"""all-MiniLM-L6-v2 in NumPy, which has wheels for a new Python long before any model runtime does."""

import math

import numpy
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

LAYERS, HEADS, WIDTH = 6, 12, 384


class MiniLM:
    def __init__(self, name):
        tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
        tokenizer.padding = None
        self._encode = tokenizer.compile().encode
        self._weights = load_file(hf_hub_download(name, "model.safetensors"))

    def _dense(self, x, name):
        return x @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]

    def _norm(self, x, name):
        x = (x - x.mean(-1, keepdims=True)) / numpy.sqrt(x.var(-1, keepdims=True) + 1e-12)
        return x * self._weights[f"{name}.LayerNorm.weight"] + self._weights[f"{name}.LayerNorm.bias"]

    def _layer(self, x, name):
        query, key, value = (
            self._dense(x, f"{name}.attention.self.{part}").reshape(len(x), HEADS, -1).swapaxes(0, 1)
            for part in ("query", "key", "value")
        )
        scores = query @ key.swapaxes(1, 2) / math.sqrt(WIDTH / HEADS)
        shares = numpy.exp(scores - scores.max(-1, keepdims=True))
        attended = (shares / shares.sum(-1, keepdims=True) @ value).swapaxes(0, 1).reshape(x.shape)
        x = self._norm(
            x + self._dense(attended, f"{name}.attention.output.dense"), f"{name}.attention.output"
        )
        wide = self._dense(x, f"{name}.intermediate.dense")
        wide = wide * (1 + numpy.vectorize(math.erf)(wide / math.sqrt(2))) / 2
        return self._norm(x + self._dense(wide, f"{name}.output.dense"), f"{name}.output")

    def embed_query(self, text):
        ids = list(self._encode(text).ids)
        rows = {"word": ids, "position": slice(len(ids)), "token_type": 0}
        x = sum(self._weights[f"embeddings.{kind}_embeddings.weight"][row] for kind, row in rows.items())
        x = self._norm(x, "embeddings")
        for layer in range(LAYERS):
            x = self._layer(x, f"encoder.layer.{layer}")
        return x.mean(axis=0)

    def embed_documents(self, texts):
        return numpy.array([self.embed_query(text) for text in texts])
