"""Options that several commands share."""

import click

include_root = click.option(
    "--include-root",
    type=click.Path(exists=True, file_okay=False),
    metavar="FOLDER",
    help="Let `include` reach any Lua file below this folder.",
)
