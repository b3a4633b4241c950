"""The commands' arguments and help. The module `commands` implements them."""

from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from types import ModuleType
from typing import Annotated

import typer
from typer import Argument, Option

from fisher_design.atomic import write_atomically
from fisher_design_cli.terminal import redirect_ax_log, report_errors, show_progress

app = typer.Typer(
    help="Learn an accurate model from few measurements, a sheet of trials at a time.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
)

StudyPath = Annotated[Path, Argument(help="The study's file, such as study.json.")]
OutputPath = Annotated[Path | None, Argument(help="A .xlsx or .csv file to write.")]
TrialCount = Annotated[int, Option("-n", "--trials", min=1, help="The number of trials.")]
RmseOption = Annotated[
    list[str] | None,
    Option(metavar="[OUTPUT=]ERROR", help="The required RMSE. Repeat it for each output."),
]


def _register_command(name: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return lambda function: app.command(name)(report_errors()(function))


def _import_commands() -> ModuleType:
    """Import Ax and torch only when a command runs, since that takes seconds."""
    with redirect_ax_log(), show_progress("Starting"):
        from fisher_design_cli import commands
    return commands


@_register_command("init")
def init_study(
    study: StudyPath = Path("study.json"),
    description: Annotated[Path | None, Argument(help="A .toml file.")] = None,
) -> None:
    """Start a study from its description. With none, write an example to edit."""
    if description is not None:
        return _import_commands().init_study(study, description)
    example = study.with_suffix(".toml")
    command = f"fisher-design init {study.with_suffix('.json')} {example}"

    def check_absent(path: Path) -> None:
        if path.exists():
            raise FileExistsError(f"{path} exists already. To start from it, run: {command}")

    content = files(__package__).joinpath("example.toml").read_bytes()
    write_atomically(example, content, check_absent)
    print(f"Wrote the example {example}. Edit it, then run: {command}")


@_register_command("next")
def write_next_sheet(
    study: StudyPath,
    sheet: Annotated[Path, Argument(help="A .xlsx or .csv file; for a printer, a .ti1.")],
    n: TrialCount = 8,
    reprint: Annotated[bool, Option(help="Put the trials that are still open first.")] = True,
) -> None:
    """Write the next trials to a sheet."""
    _import_commands().write_next_sheet(study, sheet, n, reprint)


@_register_command("record")
def record_sheet(
    study: StudyPath,
    sheet: Annotated[Path, Argument(help="A .xlsx or .csv file; for a printer, a .ti3.")],
    new: Annotated[
        bool | None,
        Option(
            help="Whether rows that resemble recorded trials are new measurements, or the earlier "
            "ones with corrections. By default, rows that could be either are rejected.",
        ),
    ] = None,
) -> None:
    """Record a sheet's results and corrections."""
    _import_commands().record_sheet(study, sheet, new)


@_register_command("abandon")
def mark_abandoned(
    study: StudyPath,
    trials: Annotated[list[int], Argument(help="The ids of open or failed trials.")],
) -> None:
    """Abandon trials, such as a dropped vial, without counting them as failures."""
    _import_commands().mark_abandoned(study, trials)


@_register_command("data")
def write_trials(study: StudyPath, output: OutputPath = None) -> None:
    """Write every trial as a table. With no output file, print it as CSV."""
    _import_commands().write_trials(study, output)


@_register_command("status")
def print_status(study: StudyPath, rmse: RmseOption = None) -> None:
    """Print the model's estimated error, and the readings that are outliers."""
    _import_commands().print_status(study, rmse or [])


@_register_command("predict")
def write_predictions(
    study: StudyPath,
    inputs: Annotated[Path, Argument(help="A .xlsx or .csv file with a column per parameter.")],
    output: OutputPath = None,
) -> None:
    """Predict the outputs at a table's rows. With no output file, print them as CSV."""
    _import_commands().write_predictions(study, inputs, output)


@_register_command("report")
def write_report(
    study: StudyPath,
    page: Annotated[Path, Argument(help="The .html file to write.")] = Path("report.html"),
    rmse: RmseOption = None,
) -> None:
    """Write a report that opens in a browser."""
    _import_commands().write_report(study, page, rmse or [])


@_register_command("export")
def export_model(
    study: StudyPath,
    model: Annotated[Path, Argument(help="A .onnx file; for a printer, also a .ti3.")],
) -> None:
    """Write the model for other programs."""
    _import_commands().export_model(study, model)


@_register_command("update")
def update_study(
    study: StudyPath, description: Annotated[Path, Argument(help="The edited .toml file.")]
) -> None:
    """Change the study's parameters, outputs or options. All data are kept."""
    _import_commands().update_study(study, description)


@_register_command("preview")
def print_preview(study: StudyPath, n: TrialCount = 8) -> None:
    """Print the next new trials as CSV, and change nothing."""
    _import_commands().print_preview(study, n)
