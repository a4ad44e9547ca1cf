"""`python -m promptlang` is the `promptlang` command."""

from promptlang.cli import main

if __name__ == "__main__":
    main(prog_name="promptlang")
