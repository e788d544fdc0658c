"""The thread that a path names."""

from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import Depends, Request, Response

from graphnest.errors import Invalid
from graphnest.http.mounting import CALLER
from graphnest.runs import Key

THREAD = "/threads/{thread_id:path}"
"""An id may hold `/`, so a route with a longer ending has to be declared before one with a shorter."""
NO_CONTENT: dict[str, Any] = {"status_code": 204, "response_class": Response}


async def _key(thread_id: str, request: Request) -> Key:
    """Routes match the decoded path, where the id `a/state` looks like the state of `a`. That must not reach `a`."""
    sent = request.scope.get("raw_path", b"").partition(b"/threads/")[2].partition(b"/")[0]
    if b"%" in sent and len(unquote(sent)) > len(thread_id):
        raise Invalid("This route cannot tell the end of this thread's id from its own path.", code="ambiguous_path")
    return Key(request.scope[CALLER].owner, thread_id)


ThreadKey = Annotated[Key, Depends(_key)]
