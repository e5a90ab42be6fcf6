"""Greets someone. The schemas are in tool.yaml."""

import toolhost


def greet(request: dict[str, str]) -> dict[str, str]:
    name = request["name"].strip()
    if not name:
        raise toolhost.ToolError("name is blank; say whom to greet")
    return {"greeting": f"Hello, {name}!"}


if __name__ == "__main__":
    toolhost.run(greet)
