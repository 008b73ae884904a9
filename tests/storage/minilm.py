"""all-MiniLM-L6-v2 in NumPy, which has wheels for a new Python long before any model runtime does."""

import math
import re
from pathlib import Path

import numpy
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

LAYERS, HEADS, WIDTH = 6, 12, 384


class MiniLM:
    def __init__(self, name):
        words = Path(hf_hub_download(name, "vocab.txt")).read_text(encoding="utf-8").split("\n")
        self._vocabulary = {word: id for id, word in enumerate(words)}
        self._weights = load_file(hf_hub_download(name, "model.safetensors"))

    def _encode(self, text):
        """WordPiece, for ASCII text: each word is cut into the longest pieces that the model knows."""
        pieces = ["[CLS]"]
        for word in re.findall(r"[a-z0-9]+|\S", text.lower()):
            while word != "##":
                pieces.append(next(word[:n] for n in range(len(word), 0, -1) if word[:n] in self._vocabulary))
                word = "##" + word[len(pieces[-1]) :]
        return [self._vocabulary[piece] for piece in [*pieces, "[SEP]"]]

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
        ids = self._encode(text)
        rows = {"word": ids, "position": slice(len(ids)), "token_type": 0}
        x = sum(self._weights[f"embeddings.{kind}_embeddings.weight"][row] for kind, row in rows.items())
        x = self._norm(x, "embeddings")
        for layer in range(LAYERS):
            x = self._layer(x, f"encoder.layer.{layer}")
        return x.mean(axis=0)

    def embed_documents(self, texts):
        return numpy.array([self.embed_query(text) for text in texts])
