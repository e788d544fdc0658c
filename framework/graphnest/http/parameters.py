"""What the routes' path and query parameters mean, for the OpenAPI document. A route's own description wins."""

from typing import Any

_IN_PATH = {
    "approval_id": "The approval's `id`.",
    "assistant_id": "An assistant's id, or the service's name for its default assistant.",
    "checkpoint_id": "A checkpoint's id, from the thread's history.",
    "cron_id": "The cron's id.",
    "model": "The service's name, or an assistant's id.",
    "name": "The reasoner's name.",
    "namespace": "The subgraph's name, as the list of subgraphs gives it.",
    "run_id": "The run's id.",
    "thread_id": "The thread's id. Write a `/` in it as `%2F`.",
    "user_id": "The user's id.",
}
_IN_QUERY = {
    "action": "`interrupt` keeps what the run has done so far; `rollback` discards it.",
    "approval_request_id": "Only the approvals that were requested under this id.",
    "cancel_on_disconnect": "Cancel the run if this connection closes before the run ends.",
    "cursor": "Where to go on, as the previous page gave it.",
    "execution_id": "Only those of this execution, which spans a run and its resumptions.",
    "group_by": "What each row sums over.",
    "include": "Optional fields to add to the reply.",
    "key": "The item's key.",
    "kind": "Only capabilities of these kinds; all if none.",
    "limit": "The most results to return.",
    "namespace": "The item's namespace, with `.` between its labels.",
    "offset": "How many results to skip.",
    "recurse": "Also list the subgraphs of subgraphs.",
    "refresh_ttl": "Whether this read starts the item's time to live again.",
    "requested_by": "Only the approvals that this user requested.",
    "run_id": "The run's id.",
    "select": "Return only these fields; all if none.",
    "since": "The first day to count, in UTC.",
    "status": "Only those with this status.",
    "stream_mode": "The kinds of event to send.",
    "stream_modes": "Another name for `stream_mode`.",
    "subgraphs": "Include the states of subgraphs in `tasks`.",
    "thread_id": "The id of the thread that they belong to.",
    "tool": "Only the approvals of calls to this tool.",
    "until": "The last day to count, in UTC.",
    "wait": "Reply only once the run has stopped.",
}
_MEANINGS = {"path": _IN_PATH, "query": _IN_QUERY}


def describe_parameters(operation: dict[str, Any]) -> None:
    for parameter in operation.get("parameters", ()):
        if meaning := _MEANINGS.get(parameter["in"], {}).get(parameter["name"]):
            parameter.setdefault("description", meaning)
