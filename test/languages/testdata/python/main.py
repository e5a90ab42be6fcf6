"""Does what "op" says, so that a test can try each part of the helper."""

import os
from typing import Any

import toolhost


def culprit() -> object:
    return 1 / 0


def request(value: dict[str, str]) -> object:
    try:
        body = value["body"].encode() or None
        r = toolhost.request(value["method"], value["url"], headers={"X-Question": "why"}, body=body)
    except toolhost.HTTPError as error:
        return {"failure": error.failure}
    return {"status": r.status, "answer": r.headers.get("x-answer"), "body": r.text()}


def probe(call: dict[str, Any]) -> object:
    op, value = call["op"], call.get("value")
    if op == "log":
        toolhost.log("to", "stderr")
        os.write(1, b"to stdout")
    if op == "fail":
        raise toolhost.ToolError("broke é")
    if op == "crash":
        print("last words")
        return culprit()
    return request(call["value"]) if op == "http" else value


if __name__ == "__main__":
    toolhost.run(probe)
