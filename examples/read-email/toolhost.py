"""Turns a Python function into a toolhost tool. Copy this file beside the tool's main.py.

    import toolhost

    def greet(request: dict[str, str]) -> dict[str, str]:
        return {"greeting": f"Hello, {request['name']}!"}

    if __name__ == "__main__":
        toolhost.run(greet)

A worker starts the program ahead of the call, so what comes before run() costs the caller no time.
"""

import json
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any, NoReturn


class ToolError(Exception):
    """Ends the call with tool_error and this message, with no traceback.

    If the caller made a mistake, say what to change: a model reads the message to mend its call.
    """


class HTTPError(ToolError):
    """A request that has no answer from a server. Its failure is denied, limit, timeout or failed."""

    def __init__(self, failure: str, message: str) -> None:
        super().__init__(message)
        self.failure = failure


class Response:
    """A server's answer, whatever its status. The names of its headers are in lower case."""

    def __init__(self, status: int, headers: dict[str, str], body: bytes) -> None:
        self.status, self.headers, self.body = status, headers, body

    def text(self) -> str:
        return self.body.decode("utf-8-sig", "replace")

    def json(self) -> Any:
        return json.loads(self.body)


def request(
    method: str,
    url: str,
    *,
    headers: Mapping[str, str] | None = None,
    body: bytes | None = None,
    timeout: float | None = None,
) -> Response:
    """Makes a request under the manifest's grants.egress, and follows redirects that those allow."""
    # Importing these takes longer than many calls do.
    import urllib.error
    import urllib.request

    if not urllib.request.getproxies():
        raise HTTPError("denied", "a tool can make requests only under grants.egress")
    try:
        answer = urllib.request.urlopen(
            urllib.request.Request(url, body, dict(headers or {}), method=method), timeout=timeout
        )
    except urllib.error.HTTPError as error:
        answer = error
    except OSError as error:
        late = isinstance(getattr(error, "reason", error), TimeoutError)
        raise HTTPError("timeout" if late else "failed", f"{method} {url}: {error}") from error
    with answer:
        fields = {name.lower(): ", ".join(answer.headers.get_all(name)) for name in answer.headers}
        response = Response(answer.status, fields, answer.read())
    if failure := fields.get("toolhost-egress"):
        raise HTTPError(failure, response.text().strip())
    return response


def log(*values: object) -> None:
    """Adds a line to the call's log, as print does inside a handler."""
    print(*values, file=sys.stderr, flush=True)


def run(handler: Callable[[Any], object]) -> NoReturn:
    """Calls handler with the input, writes what it returns as the result, and exits."""
    # Only the result may reach stdout, whatever the handler and its children print.
    result = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.stdout.flush()
    sys.stdout = sys.stderr
    try:
        text = json.dumps(handler(json.load(sys.stdin.buffer)), allow_nan=False, separators=(",", ":"))
    except ToolError as error:
        sys.exit(str(error))
    result.write(text.encode())
    result.flush()
    sys.stderr.flush()
    if os.path.isdir("/out"):
        sys.exit(0)  # files that the handler left open must be flushed
    # The sandbox is thrown away, and Python's own tidying up takes longer than many calls do.
    os._exit(0)
