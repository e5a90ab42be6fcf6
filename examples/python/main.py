"""Run the caller's program in a child process, and report how it went."""

import atexit
import gc
import io
import json
import os
import select
import sys
from collections.abc import Callable

# This is limits.output. Sending on more than that ends the call as output_limit.
MOST_OUTPUT = 1 << 20
FILENAME = "<code>"


def show_error(error: BaseException, code: str) -> None:
    """Print a traceback with the program's lines, and none of this file's."""
    import linecache
    import traceback

    # Without its newline, the last line would get its carets in the wrong place.
    linecache.cache[FILENAME] = (len(code), None, (code + "\n").splitlines(True), FILENAME)
    frames = error.__traceback__
    traceback.print_exception(type(error), error, frames.tb_next if frames else None)


def execute(code: str, names: dict[str, object]) -> int:
    try:
        exec(compile(code, FILENAME, "exec"), names)
    except SystemExit as leaving:
        if leaving.code is None or isinstance(leaving.code, int):
            return (leaving.code or 0) & 255
        print(leaving.code, file=sys.stderr)
        return 1
    except BaseException as error:
        show_error(error, code)
        return 1
    return 0


def finish(names: dict[str, object]) -> None:
    """Do what a program can see of the interpreter's exit. Taking the rest apart would cost more than most programs."""
    if "threading" in sys.modules:
        sys.modules["threading"]._shutdown()
    atexit._run_exitfuncs()
    for name in reversed(list(names)):
        if name != "__builtins__":
            names[name] = None
    gc.collect()
    # Only what was made since the freeze is listed.
    for stream in [thing for thing in gc.get_objects() if hasattr(type(thing), "flush")] + [sys.__stdout__, sys.stderr]:
        try:
            if isinstance(stream, io.IOBase):
                stream.flush()
        except (OSError, ValueError):
            pass  # it is closed, or the disk is full, which ends the call as disk_limit


def become(request: dict[str, str]) -> int:
    """Turn this process into the program, and return its exit status."""
    stdin = os.open("/tmp", os.O_TMPFILE | os.O_RDWR)
    os.pwrite(stdin, request.get("stdin", "").encode(errors="replace"), 0)
    os.dup2(stdin, 0)
    os.close(stdin)
    os.chdir("/out")
    sys.argv, sys.path[0] = [FILENAME, request["file"]] if "file" in request else [FILENAME], ""
    program = type(sys)("__main__")
    sys.modules["__runner__"], sys.modules["__main__"] = sys.modules["__main__"], program
    status = execute(request["code"].removeprefix("\ufeff"), vars(program))
    finish(vars(program))
    return status


def gather(child: int, pipes: list[int]) -> list[str]:
    """Read a child's output until it exits. What it left running may hold its pipes for ever."""
    exited = os.pidfd_open(child)
    outputs = {pipe: bytearray() for pipe in pipes}
    watched = [exited, *pipes]
    while (readable := select.select(watched, [], [])[0]) != [exited]:
        for pipe in set(readable) - {exited}:
            data = os.read(pipe, 1 << 16)
            outputs[pipe] += data
            if not data:
                watched.remove(pipe)
        if sum(map(len, outputs.values())) > MOST_OUTPUT:
            os.kill(child, 9)
            break
    for descriptor in (exited, *pipes):
        os.close(descriptor)
    return [data.decode(errors="backslashreplace") for data in outputs.values()]


def run(read_request: Callable[[], bytes]) -> bytes:
    # A fork spares the program the start of a second interpreter, and is done before the request is waited for.
    pipes = [os.pipe(), os.pipe()]
    child = os.fork()
    for number, (ours, theirs) in enumerate(pipes, 1):
        if child == 0:
            os.dup2(theirs, number)
            os.close(ours)
        os.close(theirs)
    if child == 0:
        os._exit(become(json.loads(read_request())))
    stdout, stderr = gather(child, [ours for ours, _ in pipes])
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    result = {"stdout": stdout, "stderr": stderr, "exit_status": status if status >= 0 else 128 - status}
    return json.dumps(result, ensure_ascii=False).encode()


def main() -> None:
    gc.freeze()  # so that a child's collector does not copy the pages that it shares
    if not select.select([0], [], [], 0)[0]:
        # No call has come yet. A rehearsal readies the memory, and an emulator the code, that one will need.
        run(lambda: b'{"code": "print(2 * 3)"}')
    sys.stdout.buffer.write(run(sys.stdin.buffer.read))
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
