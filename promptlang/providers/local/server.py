"""The child process: gets a model, serves it, says where on standard output, and ends with its input."""

import os
import secrets
import sys
import tempfile
import threading
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from typing import IO, Any

import orjson
import xllamacpp

from promptlang.providers.endpoint import RequestFailed
from promptlang.providers.local import is_file
from promptlang.providers.local.cache import cached_model, discard_unfinished
from promptlang.providers.local.launcher import Server, ServerSpec
from promptlang.providers.local.template import with_tools

_LOG_ERRORS_ONLY = 1


def main() -> None:
    spec = ServerSpec(**orjson.loads(sys.argv[1]))
    parent = os.dup(1)
    os.dup2(2, 1)  # what a library prints is not part of the report
    watcher = threading.Thread(target=_end_with_input, daemon=True)
    watcher.start()
    try:
        # llama.cpp serves for as long as `_running` refers to it.
        _running, server = _serve(_model_file(spec.source), spec)
    except RequestFailed as failure:
        os.write(parent, orjson.dumps({"message": failure.message, "detail": failure.detail}) + b"\n")
        os._exit(1)
    os.write(parent, orjson.dumps(server) + b"\n")
    watcher.join()


def _end_with_input() -> None:
    os.read(0, 1)
    discard_unfinished()
    os._exit(0)


def _model_file(source: str) -> Path:
    try:
        path = Path(source) if is_file(source) else cached_model(source)
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise RequestFailed(f"{path} is not a GGUF model file")
    except OSError as error:
        raise RequestFailed(f"the model {source} could not be read or saved", str(error)) from None
    return path


def _serve(path: Path, spec: ServerSpec) -> tuple[object, Server]:
    key = secrets.token_urlsafe(32)
    with tempfile.TemporaryFile() as log:
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)
        running = _load(path, spec, key, "", log)
        properties = _properties(running.listening_address, key)
        own = properties["chat_template"]
        if (template := with_tools(own)) != own:
            del running
            running = _load(path, spec, key, template, log)
            properties = _properties(running.listening_address, key)
    takes_tools = properties["chat_template_caps"]["supports_tools"]
    return running, Server(f"{running.listening_address}/v1", key, takes_tools)


def _load(path: Path, spec: ServerSpec, key: str, template: str, log: IO[bytes]) -> Any:
    params = xllamacpp.CommonParams()
    params.model.path = str(path)
    params.chat_template = template
    params.n_ctx = spec.context
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = spec.threads
    params.n_parallel = 1  # so that each request has the whole window
    params.n_batch = 256  # a cancelled request is dropped only between batches
    params.cache_ram_mib = 1024
    params.prefill_assistant = False  # as elsewhere, a last assistant message is history, not a beginning
    params.warmup = params.ui = params.endpoint_slots = False
    params.api_keys = [key]  # any program or web page on this machine can reach the port
    params.verbosity = _LOG_ERRORS_ONLY
    try:
        return xllamacpp.Server(params)
    except RuntimeError:
        time.sleep(0.1)  # llama.cpp writes its log from another thread
        log.seek(0)
        detail = log.readline().decode(errors="replace")
        raise RequestFailed(f"llama.cpp could not load {path}", detail) from None


def _properties(address: str, key: str) -> Any:
    with closing(HTTPConnection(address.removeprefix("http://"))) as connection:
        connection.request("GET", "/props", headers={"Authorization": f"Bearer {key}"})
        return orjson.loads(connection.getresponse().read())


if __name__ == "__main__":
    main()
