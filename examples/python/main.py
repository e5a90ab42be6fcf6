"""Run the caller's program in a child process, and report how it went."""

import gc
import json
import os
import select
import sys

# This is limits.output. Sending on more than that ends the call as output_limit.
MOST_OUTPUT = 1 << 20
FILENAME = "<code>"


def show_error(error: BaseException, code: str) -> None:
    """Print a traceback with the program's lines, and none of this file's."""
    import linecache
    import traceback

    linecache.cache[FILENAME] = (len(code), None, code.splitlines(True), FILENAME)
    frames = error.__traceback__
    traceback.print_exception(type(error), error, frames.tb_next if frames else None)


def become(code: str, arguments: list[str]) -> None:
    """Turn this process into the program. It ends as any script does, flushing its files and joining its threads."""
    os.chdir("/out")
    sys.argv, sys.path[0] = [FILENAME, *arguments], ""
    program = type(sys)("__main__")
    sys.modules["__runner__"], sys.modules["__main__"] = sys.modules["__main__"], program
    sys.stdin = open(0, closefd=False)
    try:
        exec(compile(code, FILENAME, "exec"), vars(program))
    except SystemExit:
        raise
    except BaseException as error:
        show_error(error, code)
        sys.exit(1)
    sys.exit(0)


def attend(child: int, stdin: int, text: bytes, outputs: dict[int, bytearray]) -> None:
    """Feed the child and gather its output until it exits. What it left running may hold its pipes for ever."""
    exited = os.pidfd_open(child)
    os.set_blocking(stdin, False)
    reading, writing, unsent = list(outputs), [stdin], memoryview(text)
    while sum(map(len, outputs.values())) <= MOST_OUTPUT:
        readable, writable, _ = select.select([exited, *reading], writing, [])
        if readable == [exited]:
            break
        for pipe in set(readable) - {exited}:
            data = os.read(pipe, 1 << 16)
            outputs[pipe] += data
            if not data:
                reading.remove(pipe)
        if writable:
            try:
                unsent = unsent[os.write(stdin, unsent) :]
            except BrokenPipeError:
                unsent = unsent[:0]
            if not unsent:
                os.close(writing.pop())
    else:
        os.kill(child, 9)
    for descriptor in (exited, *writing, *outputs):
        os.close(descriptor)


def run(request: dict[str, str]) -> bytes:
    # A fork spares the program the start of a second interpreter.
    pipes = [os.pipe() for _ in range(3)]
    theirs, ours = [pipes[0][0], pipes[1][1], pipes[2][1]], [pipes[0][1], pipes[1][0], pipes[2][0]]
    child = os.fork()
    if child == 0:
        for number, descriptor in enumerate(theirs):
            os.dup2(descriptor, number)
        for descriptor in theirs + ours:
            os.close(descriptor)
        become(request["code"].removeprefix("\ufeff"), [request["file"]] if "file" in request else [])
    for descriptor in theirs:
        os.close(descriptor)
    outputs = {ours[1]: bytearray(), ours[2]: bytearray()}
    attend(child, ours[0], request.get("stdin", "").encode(errors="replace"), outputs)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    stdout, stderr = (data.decode(errors="backslashreplace") for data in outputs.values())
    result = {"stdout": stdout, "stderr": stderr, "exit_status": status if status >= 0 else 128 - status}
    return json.dumps(result, ensure_ascii=False).encode()


def main() -> None:
    gc.freeze()  # so that a child's collector does not copy the pages that it shares
    if not select.select([0], [], [], 0)[0]:
        # No call has come yet. A rehearsal faults in the memory that one will need.
        run(json.loads(b'{"code": "print(1 + 1)"}'))
    sys.stdout.buffer.write(run(json.loads(sys.stdin.buffer.read())))
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
