"""Assembles one run from a prompt, its arguments and its options, and turns its outcome into a result."""

import asyncio
import logging
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from promptlang.api import intake
from promptlang.api.binding import bind_models
from promptlang.api.guards import Guards
from promptlang.api.hosting import Hosting
from promptlang.api.options import Args, Options, RunOptions, Source
from promptlang.api.result import Result
from promptlang.api.settings import SettingsFile, read_file, resolve
from promptlang.api.spending import rounds_of
from promptlang.document import Prompt
from promptlang.engine import (
    Cancelled,
    Completed,
    Failed,
    Outcome,
    PluginInfo,
    RunInputs,
    Store,
)
from promptlang.engine.catalog import Catalog
from promptlang.engine.events import Listener
from promptlang.errors import ParseError, PromptlangError, RunCancelled
from promptlang.host.driver import Driver, Perform
from promptlang.host.installs import Install, must_wait
from promptlang.host.parking import PARKED, parking_error
from promptlang.host.performer import Performer
from promptlang.host.recording import Recall
from promptlang.host.usage import RunUsage

if TYPE_CHECKING:
    from promptlang.api.journalling import Journalling
    from promptlang.api.reusing import Reusing
    from promptlang.host.protocols import Model
    from promptlang.host.tracing import RunTrace
from promptlang.providers.discovery import informed

logger = logging.getLogger("promptlang")


class Execution:
    """A run that is checked and ready. Making one opens nothing, and needs no event loop."""

    _asks_in_turn = True
    _on_rest: Callable[[], object] | None = None

    def __init__(
        self,
        source: Source,
        args: Args,
        options: Options,
        result_type: object = None,
        follower: Listener | None = None,
    ) -> None:
        env = os.environ
        self._prompt = prompt = intake.loaded(source, options)
        given = {name: value for name, value in options.items() if name not in RunOptions.__annotations__}
        intake.check_names(options, prompt)
        file = self._settings_file(options)
        self.settings = settings = resolve(given, env=env, file=file)
        self.journal: Journalling | None = None
        self.recall: Recall | None = None
        if (journal := options.get("journal")) is not None and journal is not False:
            from promptlang.api import journalling

            self.journal = journalling.Journalling(journal, settings, file)
        for role in options.get("models") or ():
            if role not in prompt.frontmatter.models:
                logger.warning("models= binds the role %r, which this prompt does not declare", role)
        models, self._opened = self._bind()
        self._models = models
        intake.check_types(options)
        self._guards = Guards(options, settings, in_turn=self._asks_in_turn)
        self._hosting = Hosting(
            prompt.frontmatter.plugins,
            settings,
            host=options.get("host"),
            tools=options.get("tools"),
            has_operator=options.get("operator") is not None,
        )
        schemas = None
        self._typed: Callable[[str, dict[str, Any]], Any] = lambda text, var: None
        if options.get("schemas") or result_type is not None:
            from promptlang.api import typed

            schemas = typed.Schemas(options.get("schemas") or {})
            if result_type is not None:
                self._typed = typed.result_reader(result_type)
        text = options.get("input")
        self.inputs = RunInputs(
            args=intake.argument_string(args),
            input=None if text is None else intake.text_of("input", text),
            default_model=models[None].info if None in models else None,
            roles={role: model.info for role, model in models.items() if role is not None},
            limits=settings.limits(prompt, env),
            seed=int.from_bytes(os.urandom(16)) if settings.seed is None else settings.seed,
            started_at=datetime.now(UTC),
            execution=os.urandom(8).hex(),
            schemas={} if schemas is None else schemas.json,
        )
        self.inputs = self._inherited(self.inputs)
        store = options.get("store")
        if self.journal is not None and isinstance(store, os.PathLike):
            self.journal.settings["store"] = os.path.abspath(store)
        if store is None and settings.store is not None:
            store = Path(settings.store)
        self._store = intake.store_of(store, settings.max_store_bytes)
        self._in_memory = not isinstance(store, Store | os.PathLike)
        self._listener = intake.both(follower, intake.guarded(options.get("on_event")))
        self._trace = _trace(prompt, self.inputs.execution, models)
        if self._trace is not None:
            self._listener = self._trace.before(self._listener)
        if self.journal is not None:  # first, as it may refuse the start of a tool call
            self._listener = intake.both(self.journal.hear, self._listener)
        objection = None if schemas is None else schemas.objection
        self._rounds = rounds_of(models, settings, self.inputs.started_at, objection, self._listener)
        self._reusing: Reusing | None = None
        if (reuse := options.get("reuse")) not in (None, [], ()):
            from promptlang.api import reusing

            self.recall = self._reusing = reusing.Reusing(reuse, self.journal, objection)
            self.inputs = self._reusing.inherited(self.inputs, settings.seed)
        self._performer = Performer(
            self._rounds,
            execution=self.inputs.execution,
            services=self._guards.services,
            gate=self._guards.gate,
            context=options.get("context"),
            listener=self._listener,
        )
        self._driver: Driver | None = None
        self._waiting: asyncio.Task[tuple[PluginInfo, ...]] | None = None
        self._cancellation: str | None = None

    # A resume or a replay overrides these four.

    def _settings_file(self, options: Options) -> SettingsFile | None:
        return read_file(options.get("config"), os.environ)

    def _bind(self) -> "tuple[dict[str | None, Model], list[Model]]":
        return bind_models(self._prompt.frontmatter.models, self.settings, os.environ)

    def _inherited(self, inputs: RunInputs) -> RunInputs:
        return inputs

    def _prepare(self) -> None:
        """Called with the run's lock held and its plugins ready, before the attempt is on record."""

    def _seed_store(self, files: Mapping[str, str]) -> None:
        self._store = intake.store_of(files, self.settings.max_store_bytes)

    def _redo(self, effect: int, operation: str, arguments: tuple[str | int | None, ...]) -> None:
        assert self._driver is not None
        self._driver.redo(effect, operation, arguments)

    async def result(self) -> Result:
        """Run the prompt, once, on the running event loop."""
        if self._trace is None:
            return await self._result(self._performer.perform)
        with self._trace.running():
            return await self._result(self._trace.around(self._performer.perform))

    async def _result(self, perform: Perform) -> Result:
        timeout = self.settings.timeout
        timer = None if timeout is None else asyncio.get_running_loop().call_later(timeout, self.time_out)
        try:
            if self.journal is not None:
                self.journal.open(self.inputs.execution)
            if self._cancellation is None:
                await self._take_plugins()
            if self._cancellation is None:
                self.inputs = await informed(self.inputs, self._prompt, self._models)
            self._prepare()
            store = self._store
            if self.journal is not None:
                store = self.journal.store(store, in_memory=self._in_memory)
            recorder = None if self.journal is None else self.journal.begin(self._prompt, self.inputs)
            if self.journal is not None:
                self.journal.note_prices(self._rounds.tariffs.values())
            self._driver = Driver(
                self._prompt,
                self.inputs,
                perform,
                store=store,
                max_tool_calls=self.settings.max_tool_calls,
                listener=self._listener,
                recorder=recorder,
                recall=self.recall,
                on_rest=self._on_rest,
            )
            if self._cancellation is not None:
                self._driver.cancel()
            outcome = await self._driver.drive()
            if self.journal is not None and not isinstance(outcome, Cancelled):
                self.journal.go_live()  # a resume may end before it has caught up
            if isinstance(outcome, Failed) and outcome.kind == PARKED:
                if self.journal is not None:
                    self.journal.park(self._driver.questions)
                    self.end_record(outcome)
                raise parking_error(outcome, self._driver.questions, self.run_id)
            self.end_record(outcome)
            return self._concluded(outcome)
        except BaseException as error:
            self.end_record(error)
            if isinstance(error, PromptlangError):
                self._furnish(error)
            raise
        finally:
            if timer is not None:
                timer.cancel()
            try:
                await self._hosting.aclose()
            finally:
                for model in self._opened:
                    await model.aclose()

    @property
    def store(self) -> Store:
        """The run's files."""
        return self._store

    @property
    def run_id(self) -> str | None:
        """The run's id, once a journal has it."""
        return None if self.journal is None else self.journal.run_id

    @property
    def reuses(self) -> bool:
        """Whether the run was given earlier runs to take answers from."""
        return self._reusing is not None

    def end_record(self, ending: Outcome | BaseException) -> None:
        """Write the run's end to its journal, from any thread. The first end stands."""
        if self.journal is not None:
            self.journal.end(ending, self.usage())

    def close_plugins(self) -> None:
        """Close the plugins that the run installed, from another thread, even if its own is stuck."""
        self._hosting.close()

    async def _take_plugins(self) -> None:
        installs = self._hosting.open()
        plugins = await self._ready(installs)
        if self._cancellation is not None:
            return
        self._performer.plugins = {each.name: each.plugin for each in installs if each.plugin is not None}
        self.inputs = replace(self.inputs, plugins=plugins)
        catalog = Catalog(self._prompt, plugins)
        for id in sorted(catalog.specs.keys() - catalog.tools.keys()):
            why = (
                "wire name is taken"
                if isinstance(catalog.specs[id].parameters, dict)
                else "schema is no object"
            )
            logger.warning("the tool %s cannot be offered to a model, as its %s", id, why)
        if not catalog.gaps:  # else the missing plugin is the thing to report
            self._guards.verify(catalog.specs)

    async def _ready(self, installs: list[Install]) -> tuple[PluginInfo, ...]:
        """Wait for the plugins. A cancel ends the wait with none."""
        survey = self._hosting.survey(installs, self._guards.services)
        if not any(map(must_wait, installs)):
            return await survey
        self._waiting = waiting = asyncio.create_task(survey)
        if self._cancellation is not None:
            waiting.cancel()
        try:
            await asyncio.wait([waiting])
        finally:
            self._waiting = None
            waiting.cancel()
        return () if waiting.cancelled() and self._cancellation is not None else waiting.result()

    def usage(self) -> RunUsage:
        total = self._rounds.meter.total()
        return total if self._reusing is None else replace(total, reused=self._reusing.answers.count)

    def stop(self) -> None:
        if self._driver is not None:
            self._driver.stop()

    def cancel(self, why: str = "the run was cancelled") -> None:
        self._cancellation = self._cancellation or why
        if (waiting := self._waiting) is not None:
            with suppress(RuntimeError):  # the loop has closed, so the run is over
                waiting.get_loop().call_soon_threadsafe(waiting.cancel)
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
                data = self._typed(text, var)
                return Result(text, var, self._store, self.usage(), data, output, missing, self.run_id)
            case Failed("Parse", message, line):
                raise ParseError("Structure", message, line=line, prompt_name=self._prompt.frontmatter.name)
            case Failed(kind, message, line, detail, file=file):
                raise PromptlangError(kind, message, file=file, line=line, detail=detail)
            case Cancelled():
                raise self.cancelled()

    def _furnish(self, error: PromptlangError) -> PromptlangError:
        error.file = error.file or self._prompt.file
        error.store, error.usage, error.run_id = self._store, self.usage(), self.run_id
        return error


def _trace(prompt: Prompt, execution: str, models: "Mapping[str | None, Model]") -> "RunTrace | None":
    if "opentelemetry.trace" not in sys.modules:  # then nobody has set a tracer provider
        return None
    from promptlang.host import tracing

    return tracing.RunTrace(prompt.frontmatter.name, execution, models) if tracing.is_on() else None
