"""Read a saved email: its headers, its text and its attachments."""

import codecs
import email.policy
import re
from email.message import EmailMessage
from email.parser import BytesParser
from pathlib import Path
from typing import Any, cast

import toolhost


def parse(data: bytes) -> EmailMessage:
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise toolhost.ToolError("this is an Outlook .msg file; save the message as .eml")
    parser = BytesParser(policy=email.policy.default)
    message = cast(EmailMessage, parser.parsebytes(data.removeprefix(codecs.BOM_UTF8).lstrip()))
    if not any(name in message for name in ("from", "to", "subject")):
        raise toolhost.ToolError("this is not an email: it has no From, To or Subject header; send an .eml file")
    return message


def bytes_of(part: Any) -> bytes:
    if part.get_content_maintype() == "message":
        return b"".join(inner.as_bytes() for inner in part.get_payload())
    return part.get_payload(decode=True) or b""


def text_of(part: Any) -> str:
    try:
        text = bytes_of(part).decode(part.get_content_charset("utf-8"), "replace")
    except LookupError:
        text = bytes_of(part).decode("utf-8", "replace")
    return text.replace("\r\n", "\n")


def leaves(part: Any) -> list[Any]:
    """A forwarded message counts as one part."""
    if part.get_content_maintype() != "multipart" or not part.is_multipart():
        return [part]
    return [leaf for child in part.iter_parts() for leaf in leaves(child)]


def read_email(request: dict[str, Any]) -> dict[str, object]:
    message = parse(Path(request["message"]).read_bytes())
    result: dict[str, object] = {
        name: ", ".join(map(str, message.get_all(name, [])))
        for name in ("from", "to", "cc", "subject", "date")
        if name in message
    }
    bodies = {"text": message.get_body(("plain",)), "html": message.get_body(("html",))}
    result.update({key: text_of(body) for key, body in bodies.items() if body is not None})
    attachments = []
    for number, part in enumerate((p for p in leaves(message) if p not in bodies.values()), 1):
        name, data = part.get_filename(""), bytes_of(part)
        attachments.append({"name": name, "type": part.get_content_type(), "bytes": len(data)})
        if request.get("extract"):
            # The sender chose the name, so it must not choose the folder.
            safe = re.sub(r"[^\w.-]+", "_", name)[-50:] or "part"
            Path("/out", f"{number}-{safe}").write_bytes(data)
    return {**result, "attachments": attachments}


if __name__ == "__main__":
    toolhost.run(read_email)
