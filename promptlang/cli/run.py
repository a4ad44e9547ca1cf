"""The flags of `promptlang run`."""

import atexit
import gc
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, cast

import click

from promptlang.cli.flags import include_root

if TYPE_CHECKING:
    from promptlang.api.options import Options


def _folder(ctx: click.Context, param: click.Parameter, value: str | None) -> Path | None:
    if value == "":  # an unset shell variable must not open the current folder to the prompt
        raise click.BadParameter("it is empty; the current folder is `.`")
    return None if value is None else Path(value)


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["arguments"] = list(args)  # `--watch` hands them to each run
        return super().parse_args(ctx, args)


@click.command(cls=_Command)
@click.argument("file")
@click.argument("args", required=False)
@click.option(
    "--arg", "flags", multiple=True, metavar="NAME=VALUE", help="One argument, read as its declared type."
)
@click.option(
    "--input", type=click.File("rb"), metavar="FILE", help="The prompt's input file; - is standard input."
)
@click.option(
    "--output",
    type=click.Path(dir_okay=False, readable=False, writable=True, allow_dash=True),
    help="Where to save the prompt's output file, or its result if it declares none.",
)
@click.option(
    "--model", metavar="PROVIDER:NAME", help="openai:NAME, local, local:FILE.gguf or local:OWNER/REPO."
)
@click.option("--base-url", metavar="URL", help="The address of an OpenAI-compatible server.")
@click.option("--timeout", type=float, metavar="SECONDS", help="End the run after this long, with status 1.")
@click.option("--max-tasks", type=int, metavar="N", help="Tasks and fanout arms at once.  [default: 8]")
@click.option("--tool-max-rounds", type=int, metavar="N", help="Rounds in one models.loop.  [default: 20]")
@click.option("--max-tool-calls", type=int, metavar="N", help="Tool calls at once.  [default: 10]")
@click.option("--max-retries", type=int, metavar="N", help="Retries of a failed request.  [default: 12]")
@click.option("--requests-per-minute", type=float, metavar="N", help="Pace the requests to each model.")
@click.option("--tokens-per-minute", type=float, metavar="N", help="Pace the tokens of each model.")
@click.option("--max-requests", type=int, metavar="N", help="Send no more than this many requests.")
@click.option("--max-total-tokens", type=int, metavar="N", help="Send no request after this many tokens.")
@click.option("--max-cost", type=float, metavar="DOLLARS", help="Send no request after this cost.")
@click.option("--seed", type=int, metavar="N", help="Fix the run's random seed.")
@click.option(
    "--store",
    type=click.Path(file_okay=False),
    callback=_folder,
    metavar="DIR",
    help="Keep the store in this folder, and not in memory.",
)
@click.option("--mcp", metavar="FILE", help="Install the servers of this mcp.json as plugins.")
@click.option(
    "--approve",
    multiple=True,
    metavar="PATTERN",
    help="Ask before each call of these tools, such as 'crm/*'.",
)
@include_root
@click.option("--config", metavar="FILE", help="Read settings from this file, and trust it.")
@click.option("--journal", metavar="PATH", help="Record the run here, and not in the user's state folder.")
@click.option("--no-journal", is_flag=True, help="Keep no record of the run.")
@click.option("--reuse", multiple=True, metavar="RUN", help="Take this run's answers for unchanged requests.")
@click.option("--watch", is_flag=True, help="Run again on every save, reusing the answers so far.")
@click.option("--watched", type=Path, hidden=True)
@click.option("--progress/--no-progress", default=True, help="Show live progress on a terminal.")
@click.option("--json", "as_json", is_flag=True, help="Print the result or error, and the usage, as JSON.")
@click.pass_context
def run(
    ctx: click.Context,
    /,
    file: str,
    args: str | None,
    flags: tuple[str, ...],
    input: BinaryIO | None,
    output: str | None,
    progress: bool,
    as_json: bool,
    no_journal: bool,
    watch: bool,
    watched: Path | None,
    **settings: Any,
) -> None:
    """Run the prompt in FILE and print its result.

    ARGS is the argument string: free text, or a JSON object if the prompt declares arguments.
    """
    if as_json and output == "-":
        raise click.UsageError("--output - cannot go with --json, whose `output` field has that text.")
    if no_journal and (watch or settings["reuse"]):
        raise click.UsageError(f"{'--watch' if watch else '--reuse'} cannot go with --no-journal.")
    journal, began = settings["journal"], None
    if journal is None:
        settings["journal"] = not no_journal
    elif no_journal:
        raise click.UsageError("--journal cannot go with --no-journal.")
    if watch:
        from promptlang.cli import rewatch

        if watched is None:
            rewatch.watch_run(ctx.meta["arguments"], file, input, journal, settings["reuse"])
        settings["reuse"] = rewatch.earlier_runs(watched, journal)
        began = partial(rewatch.note_run, watched)
    # What imports make lives as long as the process. Searching it for garbage, as it grows and again
    # at exit, would slow every short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    from promptlang.cli.session import run_file

    settings["approve"] = settings["approve"] or None
    options = cast("Options", settings)
    ctx.exit(
        run_file(
            file,
            args,
            flags,
            input=input,
            output=output,
            progress=progress,
            as_json=as_json,
            options=options,
            began=began,
        )
    )
