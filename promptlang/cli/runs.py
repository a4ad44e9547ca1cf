"""`promptlang runs`: list the journal's runs, show or export one, or delete old ones."""

import json
import os
import re
import shlex
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from time import time
from typing import Any

import click

from promptlang.cli.files import print_result
from promptlang.cli.outline import duration, one_line, outline, table
from promptlang.cli.report import counted
from promptlang.cli.terminal import printable
from promptlang.engine import Failed
from promptlang.host.usage import dollars
from promptlang.journal import pruning
from promptlang.journal.database import Journal, RunRecord
from promptlang.journal.following import tree_of
from promptlang.journal.records import JournalError

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_FIGURES: dict[str, Callable[[float], str]] = {
    "seconds": duration,
    "requests": "{:,}".format,
    "total_tokens": "{:,}".format,
    "cost": dollars,
}

_journal_option = click.option("--journal", metavar="PATH", help="Use this journal, not the default one.")


def _open(path: str | None) -> Journal:
    """Open the journal that was named before or after the subcommand, until the command ends."""
    context = click.get_current_context()
    if path is None and context.parent is not None:
        path = context.parent.params.get("journal")
    if path is not None and not os.path.lexists(path):
        raise JournalError(f"there is no journal at {path!r}")
    return context.with_resource(Journal(path))


@click.group(invoke_without_command=True)
@_journal_option
@click.option("-n", "limit", type=click.IntRange(1, 1 << 31), default=20, metavar="N", help="List N runs.")
@click.option("--all", "whole", is_flag=True, help="List every run.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array.")
def runs(journal: str | None, limit: int, whole: bool, as_json: bool) -> None:
    """List the newest runs. Wherever a command takes RUN, give an id, a unique prefix of one or `last`."""
    if click.get_current_context().invoked_subcommand is not None:
        return
    found = _open(journal).runs(None if whole else limit + 1)
    listed = [_summary(run) for run in (found if whole else found[:limit])]
    if as_json:
        click.echo(json.dumps(listed))
    elif not listed:
        click.echo("No runs yet.", err=True)
    else:
        heads = ("RUN", "STARTED", "STATUS", "TIME", "REQUESTS", "TOKENS", "COST", "PROMPT")
        print_result("\n".join(table([heads, *map(_cells, listed)], range(3, 7))))
        if len(found) > len(listed):
            click.echo("There are older runs; --all lists them.", err=True)


def _summary(run: RunRecord) -> dict[str, Any]:
    """A run's facts as JSON data, summed over its attempts. What is not known is null."""
    facts: dict[str, Any] = {"id": run.id, "name": run.name, "file": run.file, "status": run.status}
    facts |= {"started": datetime.fromtimestamp(run.started, UTC).isoformat(), "attempts": run.attempt}
    facts |= dict.fromkeys(("seconds", "requests", "total_tokens", "cost", "error"))
    try:
        attempts = run.attempts
    except JournalError as error:
        return facts | {"status": "damaged", "error": {"kind": error.kind, "message": error.message}}
    if all(each.ended or each.status == "running" for each in attempts):  # one that was killed has no end
        facts["seconds"] = sum((each.ended or time()) - each.started for each in attempts)
    for name in ("requests", "total_tokens", "cost"):
        figures = [figure for each in attempts if (figure := (each.usage or {}).get(name)) is not None]
        facts[name] = sum(figures) if len(figures) == len(attempts) else None
    if isinstance(outcome := run.outcome, Failed):
        facts["error"] = {"kind": outcome.kind, "message": outcome.message}
    return facts


def _cells(facts: dict[str, Any]) -> tuple[str, ...]:
    figures = ("?" if facts[name] is None else spell(facts[name]) for name, spell in _FIGURES.items())
    return one_line(facts["id"]), _local(facts["started"]), facts["status"], *figures, one_line(facts["name"])


def _local(instant: str) -> str:
    return f"{datetime.fromisoformat(instant).astimezone():%Y-%m-%d %H:%M}"


@runs.command()
@click.argument("run")
@_journal_option
@click.option("--all", "whole", is_flag=True, help="Fold nothing.")
@click.option("-v", "--verbose", is_flag=True, help="Show the start of each request and answer.")
@click.option("--json", "as_json", is_flag=True, help="Print the run and all its nodes as JSON.")
def show(run: str, journal: str | None, whole: bool, verbose: bool, as_json: bool) -> None:
    """Show a run's sections, tasks, rounds and tool calls, with times, tokens and cost."""
    record = _open(journal).find(run)
    facts, tree = _summary(record), tree_of(record)
    if as_json:
        click.echo(json.dumps(facts | {"nodes": [node.as_dict() for node in tree.nodes]}))
        return
    resumed = f", resumed {counted(record.attempt - 1, 'time')}" if record.attempt > 1 else ""
    subject = one_line(record.file or record.name, None)
    lines = [f"Run {record.id} of {subject}: {record.status}{resumed}, started {_local(facts['started'])}"]
    if error := facts["error"]:
        lines.append(f"{error['kind']}: {error['message']}")
    print_result(printable("\n".join([*lines, *outline(tree, whole=whole, texts=verbose)])))


def _age(context: click.Context, parameter: click.Parameter, text: str | None) -> timedelta | None:
    if text is None:
        return None
    if text == "0":
        return timedelta(0)
    if not (match := re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?)([smhdw])", text)):
        raise click.BadParameter(f"{text!r} is not an age: give a number and s, m, h, d or w, such as 7d")
    return timedelta(seconds=float(match[1]) * _UNITS[match[2]])


@runs.command()
@click.argument("named", nargs=-1, metavar="[RUN]...")
@_journal_option
@click.option("--older-than", metavar="AGE", callback=_age, help="Only runs this old, such as 12h or 7d.")
@click.option("--keep", type=click.IntRange(0), metavar="N", help="Spare the newest N runs.")
@click.option("--resumable", is_flag=True, help="Also delete runs that did not complete.")
@click.option("--dry-run", is_flag=True, help="List what would be deleted.")
def prune(named: tuple[str, ...], journal: str | None, **choices: Any) -> None:
    """Delete runs and free their space: by default, completed runs that are 30 days old."""
    pruned = pruning.prune(_open(journal), named or None, **choices)
    count = counted(len(pruned.deleted), "run")
    if choices["dry_run"]:
        click.echo(printable("\n".join([*pruned.deleted, f"Would delete {count}."])))
    else:
        freed = f" and freed {pruned.freed_bytes / 1e6:,.2f} MB" if pruned.deleted else ""
        click.echo(f"Deleted {count}{freed}.")
    if pruned.running:
        click.echo(f"Kept {counted(len(pruned.running), 'run')} still running.")
    if pruned.resumable:
        kept = counted(len(pruned.resumable), "run")
        click.echo(f"Kept {kept} that could be resumed; --resumable deletes such runs too.")
    if named and (pruned.running or pruned.resumable):
        click.get_current_context().exit(1)


@runs.command()
@click.argument("run")
@_journal_option
@click.option("-o", "--output", metavar="FILE", help="Write here, or with - to standard output.")
@click.option("--name", help="Name the case.")
@click.option(
    "--inline", is_flag=True, help="Put the prompt's text in the case, even if its file is unchanged."
)
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
def export(run: str, journal: str | None, output: str | None, name: str | None, **choices: bool) -> None:
    """Write a run as a case file for `promptlang test`: by default, NAME-RUN.cases.yaml in this folder."""
    from promptlang.testing.export import case_of, export_run

    record = _open(journal).find(run)
    if output == "-":
        exported = case_of(record, name=name, inline=choices["inline"])
        print_result(exported.text)
    else:
        exported = export_run(record, output, name=name, **choices)
    for note in exported.notes:
        click.echo(printable(f"Note: {note}."), err=True)
    if output != "-":
        click.echo(printable(f"Wrote a case that passes: promptlang test {shlex.quote(str(exported.path))}"))
