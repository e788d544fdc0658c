"""The conversation of `scripts/real-model`. It exits with the reason if a check fails."""

import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx

from scripts.servers import serving
from tests.support.mongo import ReplicaSet
from tests.support.ports import free_port

ROOT = Path(__file__).resolve().parent.parent
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BEFORE_RESTART = ["Hello! I ordered a green teapot from you.", "How do I clean it?"]
AFTER_RESTART = ["What colour is the teapot that I ordered?"]
SETTINGS = {"system_prompt": "You are a shop's support assistant.", "model_settings": {"max_tokens": 40}}


def events(url: str, message: str) -> Iterator[tuple[str, Any]]:
    body = {"message": message, "thread_id": "teapot", "settings": SETTINGS}
    with httpx.stream("POST", f"{url}/stream", json=body, timeout=300, trust_env=False) as response:
        require(response.is_success, f"POST /stream gave {response.status_code}.")
        for line in response.iter_lines():
            field, _, value = line.partition(":")
            if field == "event":
                name = value.strip()
            elif field == "data":
                yield name, json.loads(value)


def take_turn(url: str, message: str) -> dict[str, Any]:
    """Print the answer as it streams, and return the reply."""
    print(f"  you:     {message}\n  support: ", end="", flush=True)
    tokens, reply = [], {}
    for name, data in events(url, message):
        require(name != "error", f"The run failed: {data}")
        if name == "token":
            tokens.append(data["text"])
            print(data["text"].replace("\n", " "), end="", flush=True)
        elif name == "final":
            reply = data
    require(bool(tokens) and "".join(tokens) == reply.get("text"), "The tokens do not add up to the final answer.")
    print(f"\n           [{len(tokens)} chunks; the model read {reply['usage']['input_tokens']} tokens]")
    return reply


def converse(database_url: str, variables: Mapping[str, str], directory: str) -> None:
    replies = []
    for messages in (BEFORE_RESTART, AFTER_RESTART):
        port = free_port()
        env = {**variables, "GRAPHNEST_DATABASE_URL": database_url, "GRAPHNEST_PORT": str(port)}
        with serving([sys.executable, "-m", "containers.support"], port, env, directory) as url:
            replies += [take_turn(url, message) for message in messages]
        print("  (support is killed)")
    check_memory(replies)


def check_memory(replies: Sequence[dict[str, Any]]) -> None:
    """What a small model says is not judged. How much it was given to read, by its server's own count, is."""
    for before, after in pairwise(reply["usage"] for reply in replies):
        history = before["input_tokens"] + before["output_tokens"]
        require(after["input_tokens"] > history, "The model was not given the conversation so far.")
    print("  ok: each turn, also the one after the restart, gave the model the whole conversation")


def require(holds: bool, problem: str) -> None:
    if not holds:
        sys.exit(f"\nFAILED: {problem}")


def main(arguments: Sequence[str]) -> None:
    with ExitStack() as stack:
        directory = stack.enter_context(TemporaryDirectory())
        if arguments:
            base_url, model = arguments
        else:
            port, model = free_port(), SMALL_MODEL
            command = ["transformers", "serve", model, "--host", "127.0.0.1", "--port", str(port)]
            base_url = stack.enter_context(serving(command, port, os.environ, directory)) + "/v1"
        # The developer's own settings, and their `.env`, stay out of it.
        variables = {name: value for name, value in os.environ.items() if not name.startswith("GRAPHNEST_")}
        variables |= {"PYTHONPATH": str(ROOT), "CHAT_BASE_URL": base_url, "CHAT_MODEL": model}
        print(f"{model}, on SQLite")
        converse(f"sqlite:///{directory}/support.db", variables, directory)
        print(f"{model}, on MongoDB")
        converse(stack.enter_context(ReplicaSet(on_disk=True)).database_url("support"), variables, directory)


if __name__ == "__main__":
    main(sys.argv[1:])
