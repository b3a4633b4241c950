"""The commands. One that changes the study saves it before it prints anything."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from types import ModuleType

import pandas as pd
from ax.api.client import Client

import fisher_design_ax as fda
from fisher_design.atomic import lock_file, write_atomically
from fisher_design.codec import JsonObject
from fisher_design.tables import spreadsheets
from fisher_design_ax.completion import abandon_trials
from fisher_design_cli import summaries, tables
from fisher_design_cli.description import Description, read_description
from fisher_design_cli.terminal import show_progress

_DEFAULT_OPTIONS: JsonObject = dict.fromkeys(fda.Options.__annotations__) | {"method": "auto"}
"""An option that a description omits is reset to its default, except for the seed."""


def init_study(study: Path, path: Path) -> None:
    with lock_file(study):
        if study.exists():
            raise FileExistsError(
                f"{study} exists already. Choose another name, or change that study with: "
                f"fisher-design update {study} {path}"
            )
        description = read_description(path)
        if description.printer is None:
            client, sheet = Client(), "plate1.xlsx"
            client.configure_experiment(description.parameters)
            fda.configure_design(client, description.outputs)
            _apply_description(client, description)
        else:
            options = description.printer | description.options
            client, sheet = _import_argyll().printer_experiment(**options), "sheet1.ti1"
        fda.save(client, study)
    count = fda.describe(client).initial_trials
    command = f"fisher-design next {study} {sheet} -n {count}"
    print(f"Started {study}. For its first trials, run: {command}")


def update_study(study: Path, path: Path) -> None:
    with _load_locked(study) as client:
        description = read_description(path)
        if description.printer is not None:
            raise ValueError("A printer's study cannot be updated. Start a new one with init.")
        declared = [config.name for config in description.parameters]
        existing = fda.describe(client).encoding.parameters
        if missing := [name for name in existing if name not in declared]:
            raise ValueError(f"{path} lacks the parameters {missing} of the study. Restore them.")
        _apply_description(client, description)
        fda.save(client, study)
    print(f"Updated {study}. {summaries.summarize_trials(client)}")


def write_next_sheet(study: Path, sheet: Path, n: int, reprint: bool) -> None:
    with _load_locked(study, sheet) as client:
        existing = fda.describe(client).status.index
        written = fda.write_sheet(client, sheet, n, reprint=reprint, checkpoint=study).index
    new_count, reprint_count = (~written.isin(existing)).sum(), written.isin(existing).sum()
    print(f"Wrote {sheet}: {new_count} new trials, and {reprint_count} that were still open.")
    if len(written) < n:
        print(f"No more than {len(written)} were available for this batch.")


def record_sheet(study: Path, sheet: Path, new: bool | None) -> None:
    with _load_locked(study, sheet) as client:
        correction_count = len(fda.describe(client).corrections)
        report = fda.read_sheet(client, sheet, new=new)
        fda.save(client, study)
    corrections = fda.describe(client).corrections.iloc[correction_count:]
    print(summaries.summarize_recording(report, corrections))


def mark_abandoned(study: Path, indices: list[int]) -> None:
    with _load_locked(study) as client:
        abandon_trials(client, indices)
        fda.save(client, study)
    print(f"Abandoned trials {sorted(set(indices))}. {summaries.summarize_trials(client)}")


def write_trials(study: Path, output: Path | None) -> None:
    client = _load_study(study)
    is_earlier_version = partial(tables.is_earlier_trials, fda.describe(client).corrections)
    _write_table(tables.build_trials_table(client), output, "trials", is_earlier_version)


def print_status(study: Path, rmse: list[str]) -> None:
    client, until_rmse = _load_study(study), _parse_rmse(rmse)
    lines = [summaries.summarize_trials(client)]
    state = fda.describe(client)
    if completed_count := (state.status == "completed").sum():
        if completed_count < state.initial_trials:
            lines.append(f"Until {state.initial_trials} are completed, these estimates are rough.")
        with show_progress("Fitting the model"):
            lines.append(summaries.summarize_model(fda.fitted_model(client), until_rmse))
    print("\n\n".join(lines))


def write_predictions(study: Path, inputs: Path, output: Path | None) -> None:
    client = _load_study(study)
    rows = tables.read_inputs_file(inputs, fda.describe(client).encoding)
    with show_progress("Fitting the model"):
        table, user_titles = tables.build_predictions_table(rows, fda.fitted_model(client))
    _write_table(table, output, "predictions", partial(tables.is_earlier_predictions, user_titles))


def print_preview(study: Path, n: int) -> None:
    client = _load_study(study)
    with show_progress("Choosing trials"):
        points = fda.preview(client, n)
    _print_csv(points)


def write_report(study: Path, path: Path, rmse: list[str]) -> None:
    client = _load_study(study)
    with show_progress("Writing the report"):
        sentences = fda.report(client, path, until_rmse=_parse_rmse(rmse))
    print("\n".join([*sentences, f"Wrote {path}."]))


def export_model(study: Path, path: Path) -> None:
    if path.suffix.lower() not in (".onnx", ".ti3"):
        raise ValueError(f"Cannot export to {path}. Name a .onnx file, or a .ti3 for a printer.")
    client = _load_study(study)
    with show_progress("Exporting the model"):
        if path.suffix.lower() == ".ti3":
            _import_argyll().export_ti3(client, path)
        else:
            fda.fitted_model(client).export(path)
    print(f"Wrote {path}.")


def _apply_description(client: Client, description: Description) -> None:
    state = fda.describe(client)
    backfill = {k: v for k, v in description.backfill.items() if k not in state.encoding.parameters}
    # Reset the options first: their tables may be invalid in the new space.
    fda.configure_design(client, state.outputs, **_DEFAULT_OPTIONS)
    fda.update_space(client, description.parameters, backfill, constraints=description.constraints)
    fda.configure_design(client, description.outputs, **description.options)


@contextmanager
def _load_locked(study: Path, sheet: Path | None = None) -> Iterator[Client]:
    """Yield the study. Other writers wait until the block ends, and then see what it has saved."""
    with lock_file(study) if study.is_file() else nullcontext():
        yield _load_study(study, sheet)


def _load_study(study: Path, sheet: Path | None = None) -> Client:
    """Load the study, and register the format of `sheet` if it is a printer's chart."""
    if not study.is_file():
        raise FileNotFoundError(f"There is no study {study}. Start one with: fisher-design init")
    if sheet is not None and sheet.suffix.lower() in (".ti1", ".ti3"):
        _import_argyll()
    with show_progress("Opening the study"):
        return fda.load(study)


def _import_argyll() -> ModuleType:
    """Import the package, which registers the chart format. Deferred, since it needs an extra."""
    import fisher_design_argyll

    return fisher_design_argyll


def _parse_rmse(arguments: list[str]) -> float | dict[str, float] | None:
    """Parse `--rmse 0.5` for all outputs, or `--rmse yield=2` for each."""
    parts = [text.rpartition("=") for text in arguments]
    try:
        errors = {name.strip(): float(number) for name, _, number in parts}
    except ValueError:
        errors = {}
    if len(errors) < len(arguments) or ("" in errors and len(errors) > 1):
        raise ValueError(f"--rmse is {arguments}. Give one number, or one OUTPUT=0.5 per output.")
    return errors.get("", errors or None)


def _write_table(
    table: pd.DataFrame, path: Path | None, row_name: str, is_earlier_version: tables.VersionTest
) -> None:
    if path is None:
        return _print_csv(table)
    check_replaceable = partial(tables.check_replaceable, table, is_earlier_version)
    write_atomically(path, spreadsheets.serialize_table(table, path), check_replaceable)
    print(f"Wrote {len(table)} {row_name} to {path}.")


def _print_csv(table: pd.DataFrame) -> None:
    print(spreadsheets.format_csv(table, newline="\n"), end="")
