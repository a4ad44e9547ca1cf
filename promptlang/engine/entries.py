"""One entry into a section: its preludes, the included files, the shared library, then its blocks."""

from collections.abc import Callable
from typing import Any, Literal

from promptlang.document import Block, Include, Section
from promptlang.engine import checks, events
from promptlang.engine.effects import Origin
from promptlang.engine.headings import resolve
from promptlang.engine.prose import read_back
from promptlang.engine.state import Chain, Entry, Item, World
from promptlang.lua import Fault, Native, Thrown, Value, Waiting, json_text, result_text, shown, type_name

_RESERVED_WORDS = """
    _G _VERSION assert error getmetatable ipairs math next pairs pcall select setmetatable string table
    tonumber tostring type xpcall call jump log untrusted compactors messages models plugins prompt store
    sys tasks tools var args argv prose item ui and break do else elseif end false for function global
    goto if in local nil not or repeat return then true until while
"""
RESERVED = frozenset(_RESERVED_WORDS.split())

_LIBRARY = "the shared library"


def enter(
    world: World,
    chain: Chain,
    section: Section,
    item: Item,
    instead: Callable[[Entry], Waiting[str]] | None = None,
) -> Waiting[str | Section | None]:
    """Run a section's blocks, or `instead`. Give the result, or the section jumped to, or neither."""
    world.poll()
    entry = chain.entry = Entry(world, chain, section, item)
    chain.entries += 1
    emit = world.scheduler.emit
    how: Literal["returned", "jumped", "finished", "failed", "stopped"] = "stopped"
    if emit:
        emit(events.SectionStarted(Origin(chain.task.id, section.name, section.line), entry.id))
    try:
        if world.catalog.preludes:
            _load_preludes(entry)
        for include in world.prompt.included:
            yield from _load_library(entry, include)
        if world.prompt.library:
            yield from _load_library(entry, world.prompt.library)
        text = (yield from instead(entry)) if instead else None
        jump_line = None
        for block in () if instead else section.blocks:
            entry.block = block
            try:
                value = yield from world.vm.run_block(entry, block)
                if value is not None and entry.jump is None:
                    text = _result(value)
            except (Thrown, Fault) as error:
                if entry.jump is None:
                    raise _gated(entry, _failure(entry, error, block)) from None
                jump_line = error.line
            if text is not None or entry.jump is not None:
                break
        read_back(entry)
        if entry.jump is None:
            how = "finished" if text is None else "returned"
            return text
        try:
            target = resolve(section, entry.jump, "jump")
        except Fault as fault:
            fault.line = jump_line
            raise
        how = "jumped"
        return target
    except Fault as fault:
        how = "failed"
        raise _failure(entry, fault, entry.block) from None
    finally:
        if emit:
            emit(events.SectionEnded(Origin(chain.task.id, section.name, section.line), entry.id, how))


def call_function(entry: Entry, name: str, arguments: list[Any]) -> Waiting[str]:
    """Call a function of the shared library, and give its results as a JSON array."""
    vm = entry.world.vm
    try:
        results = yield from vm.run_named(entry, name, arguments)
    except Thrown as thrown:
        if entry.jump is None:
            raise _failure(entry, thrown, entry.world.prompt.library) from None
    if entry.jump is not None:
        raise Fault(f"{name} jumped to {shown(entry.jump)}; run a section that calls it instead")
    return json_text(vm.data(results, f"the results of {name}"))


def _result(value: Value) -> str:
    text = result_text(value)
    if text is None:
        hint = "; json.encode gives a table's text" if type_name(value) == "table" else ""
        raise Fault(f"a block may return only a string, a number or a boolean, got {type_name(value)}{hint}")
    return text


def _failure(entry: Entry, error: Thrown | Fault, block: Block | None) -> Fault:
    """Give an error as a fault that knows where it was first raised."""
    fault = error if isinstance(error, Fault) else error.fault or Fault(entry.world.vm.describe(entry, error))
    if fault.place is None:
        fault.place = entry.loading or f"`{entry.section.heading}`"
        fault.line = error.line or (block.line if block else entry.section.line)
    return fault


def _gated(entry: Entry, fault: Fault) -> Fault:
    """The H1 pass is a gate: what its blocks refuse is a requirement that was not met."""
    if entry.section is entry.world.prompt.head and fault.kind == "lua":
        fault.outcome = "RequirementsUnmet"
    return fault


def _load_library(entry: Entry, library: Block) -> Waiting[None]:
    entry.loading = f"{_LIBRARY} file '{library.path}'" if isinstance(library, Include) else _LIBRARY
    try:
        try:
            value = yield from entry.world.vm.run_block(entry, library)
        except Thrown:
            if entry.jump is None:
                raise
        if entry.jump is not None:
            raise Fault(f"jump cannot be used while {entry.loading} loads")
        if value is not None:
            _result(value)
    except (Thrown, Fault) as error:
        raise _failure(entry, error, library) from None
    entry.loading = None


def _load_preludes(entry: Entry) -> None:
    vm = entry.world.vm
    owners: dict[bytes, str] = {}
    for plugin, source in entry.world.catalog.preludes:
        entry.loading = f"the prelude of the plugin '{plugin}'"
        try:
            defined = vm.run_service(entry, "prelude", source, plugin.encode())
        except Thrown as thrown:
            raise Fault(f"{entry.loading} failed: {vm.describe(entry, thrown)}") from None
        for key, _ in vm.fields(defined):
            name = checks.text(key, f"the name of a global in {entry.loading}")
            if name in RESERVED or key in owners:
                owner = f"the plugin '{owners[key]}' defines" if key in owners else "the language reserves"
                raise Fault(f"{entry.loading} defines the global '{name}', which {owner}")
            owners[key] = plugin
            vm.service("export", entry.table, defined, key)
    entry.loading = None


def _jump(entry: Entry, heading: Value = None, *_: Value) -> None:
    if entry.handlers:
        raise Fault("jump cannot be used while a local tool's handler runs")
    if type(heading) is not bytes:
        checks.refuse(heading, "jump: the heading", "a string")
    entry.jump = heading
    raise Thrown(b"jump ends this block", None, None)


NATIVES: dict[str, Native] = {"jump": _jump}
