"""Embeddings and rerank scores by shared words: no model, but similar texts do come out close."""

import base64
import math
import re
import struct
import zlib

DIMENSIONS = 64


def vector(text, dimensions=DIMENSIONS):
    counts = [0.0] * dimensions
    for word in re.findall(r"\w+", text.lower()) or [""]:
        counts[zlib.crc32(word.encode()) % dimensions] += 1
    length = math.hypot(*counts)
    return [count / length for count in counts]


def embeddings(body):
    texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
    vectors = [vector(text, body.get("dimensions", DIMENSIONS)) for text in texts]
    if body.get("encoding_format") == "base64":
        vectors = [base64.b64encode(struct.pack(f"<{len(v)}f", *v)).decode() for v in vectors]
    tokens = sum(len(text.split()) for text in texts)
    data = [{"object": "embedding", "index": index, "embedding": v} for index, v in enumerate(vectors)]
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return {"object": "list", "model": body["model"], "data": data, "usage": usage}


def rerank(body):
    """Cohere's shape, or Voyage's when the request has Voyage's `top_k`."""
    query = vector(body["query"])
    scores = [sum(a * b for a, b in zip(query, vector(text), strict=True)) for text in body["documents"]]
    results = [{"index": index, "relevance_score": score} for index, score in enumerate(scores)]
    results.sort(key=lambda result: -result["relevance_score"])
    if "top_k" in body:
        return {"data": results[: body["top_k"]], "usage": {"total_tokens": len(scores)}}
    return {"results": results[: body.get("top_n")]}
