"""The entry point of `python -m fisher_design_cli`."""

from fisher_design_cli.app import app

app(prog_name="fisher-design")
