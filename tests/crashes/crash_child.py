"""What runs inside a process under test: the real command, a plugin, and a fuse that ends in SIGKILL."""

import itertools
import json
import os
import resource
import signal
import sys
import threading
import time
from http.client import HTTPConnection

from promptlang import FunctionPlugin, Package, ToolContext, tool
from promptlang.cli import main

# The C functions by which a process reaches a database, a file or a socket.
OUTWARD = {"execute", "executemany", "commit", "open", "write", "replace", "mkdir", "unlink", "send", "recv"}


def command(arguments, folder, environment, pipes, fuse, file_limit):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.path.append(str(folder))  # where the plugin's entry point is
    for number, pipe in enumerate(pipes):
        os.dup2(pipe.fileno(), number)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
    if file_limit is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
    moments = itertools.count(1)
    if fuse is not None:
        _light(fuse, moments)
    try:
        main(arguments, prog_name="promptlang")
    finally:
        sys.setprofile(None)
        (folder / "moments").write_text(str(next(moments)))


def _light(fuse, moments):
    """Die at the moment numbered `fuse`. There is one just before each outward call, and one just after."""

    def watch(frame, event, function):
        outward = event[1] == "_" and function.__name__ in OUTWARD
        if outward and not isinstance(function.__self__, str | bytes) and next(moments) == fuse:
            os.kill(os.getpid(), signal.SIGKILL)

    threading.setprofile(watch)
    sys.setprofile(watch)


def _construct(name, config, services):
    def fetch(label):
        connection = HTTPConnection(os.environ["DESK_ADDRESS"])
        body = {"model": "desk", "messages": [{"role": "user", "content": label}]}
        connection.request("POST", "/v1/chat/completions", json.dumps(body))
        with connection.getresponse() as response:
            answer = response.read().decode().removeprefix("data:").strip()
        connection.close()
        return answer

    @tool(trusted=True, repeatable=True)
    def look(label: str, call: ToolContext) -> str:
        """Look something up, and note it."""
        found = fetch(label)
        call.store.append(f"looked/{label.split()[0]}", found)
        return found

    @tool(trusted=True)
    def pay(label: str) -> str:
        """Do what must not be done twice."""
        return fetch(label)

    def interrupt() -> None:
        """Take Ctrl-C on this thread, as any thread of a process may, and never answer."""
        time.sleep(0.1)  # for the main thread to begin its wait
        signal.raise_signal(signal.SIGINT)
        threading.Event().wait()

    return FunctionPlugin({f"{name}/look": look, f"{name}/pay": pay, f"{name}/interrupt": interrupt})


package = Package("test/desk", _construct, "Answers from the test's server")
