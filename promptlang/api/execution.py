"""Assembles one run from a prompt, its arguments and its options, and turns its outcome into a result."""

import asyncio
import inspect
import json
import logging
import os
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

from pydantic_core import to_jsonable_python

from promptlang.api.binding import bind_models
from promptlang.api.options import Args, Options, RunOptions, Source
from promptlang.api.result import Result
from promptlang.api.settings import read_file, resolve, spelling_hint
from promptlang.document import Prompt, load
from promptlang.engine import (
    Cancelled,
    Completed,
    Failed,
    MemoryStore,
    Outcome,
    PluginInfo,
    RunInputs,
    Store,
    StoreError,
)
from promptlang.engine.catalog import Catalog
from promptlang.engine.events import Event, Listener
from promptlang.engine.paths import RULES, path_rule
from promptlang.errors import ParseError, PromptlangError, RunCancelled
from promptlang.host.driver import Driver
from promptlang.host.performer import Performer
from promptlang.host.protocols import Plugin
from promptlang.host.usage import RunUsage

logger = logging.getLogger("promptlang")


class Execution:
    """A run that is checked and ready. Making one opens nothing, and needs no event loop."""

    def __init__(self, source: Source, args: Args, options: Options) -> None:
        env = os.environ
        self._prompt = prompt = _loaded(source)
        given = {name: value for name, value in options.items() if name not in RunOptions.__annotations__}
        _check_names(options, prompt)
        self.settings = settings = resolve(given, env=env, file=read_file(options.get("config"), env))
        for role in options.get("models") or ():
            if role not in prompt.frontmatter.models:
                logger.warning("models= binds the role %r, which this prompt does not declare", role)
        models, self._opened = bind_models(prompt.frontmatter.models, settings, env)
        plugins = _plugins(options.get("tools"))
        text = options.get("input")
        self.inputs = RunInputs(
            args=_argument_string(args),
            input=None if text is None else _text("input", text),
            default_model=models[None].info if None in models else None,
            roles={role: model.info for role, model in models.items() if role is not None},
            plugins=tuple(PluginInfo(name, tuple(plugin.tools())) for name, plugin in plugins.items()),
            limits=settings.limits(prompt, env),
            seed=int.from_bytes(os.urandom(16)) if settings.seed is None else settings.seed,
            started_at=datetime.now(UTC),
            execution=os.urandom(8).hex(),
        )
        if plugins:
            catalog = Catalog(prompt, self.inputs.plugins)
            for id in sorted(catalog.specs.keys() - catalog.tools.keys()):
                logger.warning("the tool %s cannot be offered to a model, as its wire name is taken", id)
        self._store = _store(options.get("store"), settings.max_store_bytes)
        self._listener = _guarded(options.get("on_event"))
        self._performer = Performer(
            models,
            plugins,
            execution=self.inputs.execution,
            context=options.get("context"),
            listener=self._listener,
        )
        self._driver: Driver | None = None
        self._cancellation: str | None = None

    async def result(self) -> Result:
        """Run the prompt, once, on the running event loop."""
        self._driver = Driver(
            self._prompt,
            self.inputs,
            self._performer.perform,
            store=self._store,
            max_tool_calls=self.settings.max_tool_calls,
            listener=self._listener,
        )
        if self._cancellation is not None:
            self._driver.cancel()
        timeout = self.settings.timeout
        timer = None if timeout is None else asyncio.get_running_loop().call_later(timeout, self.time_out)
        try:
            return self._concluded(await self._driver.drive())
        except PromptlangError as error:
            self._furnish(error)
            raise
        finally:
            if timer is not None:
                timer.cancel()
            for model in self._opened:
                await model.aclose()

    def usage(self) -> RunUsage:
        return self._performer.meter.total()

    def stop(self) -> None:
        if self._driver is not None:
            self._driver.stop()

    def cancel(self, why: str = "the run was cancelled") -> None:
        self._cancellation = self._cancellation or why
        if self._driver is not None:
            self._driver.cancel()

    def time_out(self) -> None:
        self.cancel(f"the run timed out after {self.settings.timeout:g} s")

    def cancelled(self) -> PromptlangError:
        """The error for a run that was cut short, with what it has stored and spent so far."""
        return self._furnish(RunCancelled(self._cancellation or "the run was stopped"))

    def _concluded(self, outcome: Outcome) -> Result:
        match outcome:
            case Completed(text, var, output):
                declared = self._prompt.frontmatter.output
                missing = declared.path if declared is not None and output is None else None
                return Result(text, var, self._store, self.usage(), output, missing)
            case Failed("Parse", message, line):
                raise ParseError("Structure", message, line=line, prompt_name=self._prompt.frontmatter.name)
            case Failed(kind, message, line, detail):
                raise PromptlangError(kind, message, line=line, detail=detail)
            case Cancelled():
                raise self.cancelled()

    def _furnish(self, error: PromptlangError) -> PromptlangError:
        error.file = error.file or self._prompt.file
        error.store, error.usage = self._store, self.usage()
        return error


def _loaded(source: Source) -> Prompt:
    if isinstance(source, Prompt):
        return source
    if not isinstance(source, str | os.PathLike):
        raise _refusal("the prompt", "a Prompt or a path", source)
    if isinstance(source, str) and "\n" in source:
        raise PromptlangError(
            "Configuration", "a string is taken as a path; give a prompt's text to parse() first"
        )
    return load(source)


def _check_names(names: Iterable[str], prompt: Prompt) -> None:
    """Refuse an unknown keyword, even one whose value is None."""
    known = Options.__annotations__
    for name in names:
        if name in known:
            continue
        if name in prompt.frontmatter.declared_args:
            hint = f" (pass the prompt's arguments as a mapping: args={{{name!r}: ...}})"
        else:
            hint = spelling_hint(name, known)
        raise PromptlangError("Configuration", f"there is no setting {name}{hint}")


def _refusal(name: str, wanted: str, value: object) -> PromptlangError:
    return PromptlangError("Configuration", f"{name} should be {wanted}, not {type(value).__name__}")


def _text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise _refusal(name, "text", value)
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise PromptlangError(
            "Configuration", f"{name} is not valid UTF-8, at character {error.start}"
        ) from None
    return value


def _argument_string(args: Args) -> str:
    if isinstance(args, Mapping):
        try:
            args = json.dumps(
                dict(args),
                separators=(",", ":"),
                ensure_ascii=False,
                allow_nan=False,
                default=to_jsonable_python,
            )
        except (TypeError, ValueError, RecursionError) as error:
            raise PromptlangError("Configuration", f"args is not JSON data: {error}") from None
    elif not isinstance(args, str | None):
        raise _refusal("args", "text or a mapping", args)
    return _text("args", args or "")


def _plugins(tools: Mapping[str, Callable[..., Any]] | None) -> dict[str, Plugin]:
    if tools is None:
        return {}
    if not isinstance(tools, Mapping):
        raise _refusal("tools", "a mapping such as {'crm/lookup': lookup}", tools)
    from promptlang.plugins.functions import function_plugins

    return function_plugins(tools)


def _store(given: Store | Mapping[str, str] | None, max_bytes: int) -> Store:
    if given is not None and isinstance(given, Store):
        return given
    if not isinstance(given, Mapping | None):
        raise _refusal("store", "a Store or a mapping from path to text", given)
    store = MemoryStore(max_bytes=max_bytes)
    for path, text in (given or {}).items():
        try:
            if rule := path_rule(_text("a path in store", path)):
                raise StoreError("invalid_path", RULES[rule])
            store.write(path, _text(f"store[{path!r}]", text))
        except StoreError as error:
            raise PromptlangError("Vfs", f"cannot put {path!r} in the store: {error}") from None
    return store


def _guarded(listener: Listener | None) -> Listener | None:
    """Keep a listener's exceptions from the run. Only the first is logged, as there may be one an event."""
    if listener is None:
        return None
    if not callable(listener) or inspect.iscoroutinefunction(listener):
        raise PromptlangError("Configuration", "on_event should be a plain function, and not an async one")
    logged = False

    def guarded(event: Event) -> None:
        nonlocal logged
        try:
            listener(event)
        except Exception:
            if not logged:
                logger.exception("on_event raised an exception; the run goes on")
            logged = True

    return guarded
