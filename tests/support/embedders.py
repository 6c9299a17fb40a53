"""Replies in OpenAI's embeddings protocol, for the scripted server to give."""

from base64 import b64encode

import numpy as np
from aiohttp import web

from tests.support.fake_llm import error

SMALL_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


def items_of(call, vectors):
    """Base64 or numbers, as the call asked."""
    packed = call.body.get("encoding_format") == "base64"
    return [
        {"index": index, "embedding": b64encode(each).decode() if packed else each.tolist()}
        for index, each in enumerate(np.array(vector, "<f4") for vector in vectors)
    ]


def embeddings(items):
    usage = {"prompt_tokens": 3 * len(items), "total_tokens": 3 * len(items)}
    return web.json_response({"object": "list", "data": items, "model": "sim-2", "usage": usage})


class SmallEmbedder:
    """A real sentence encoder: mean pooling, then unit length."""

    def __init__(self):
        from transformers import AutoModel, AutoTokenizer

        self._tokenizer = AutoTokenizer.from_pretrained(SMALL_EMBEDDER)
        self._model = AutoModel.from_pretrained(SMALL_EMBEDDER).requires_grad_(False)

    def vectors(self, texts):
        tokens = self._tokenizer(texts, padding=True, return_tensors="pt")
        states = self._model(**tokens).last_hidden_state.numpy()
        summed = (states * tokens["attention_mask"].numpy()[..., None]).sum(axis=1)
        return summed / np.linalg.norm(summed, axis=1, keepdims=True)

    def reply(self, call):
        texts = call.body["input"]
        most = self._model.config.max_position_embeddings
        if max(map(len, self._tokenizer(texts)["input_ids"])) > most:
            return error(400, f"This model's maximum context length is {most} tokens.")
        return embeddings(items_of(call, self.vectors(texts)))
