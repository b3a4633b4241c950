"""Q-optimal design in Ax's own loop. Importing this package registers it with Ax's storage."""

from fisher_design.comparison import Comparison, compare
from fisher_design.model.fitted import FittedModel
from fisher_design.outputs.declarations import BinaryOutput, CurveOutput, Output
from fisher_design.settings import Options
from fisher_design_ax.completion import complete_trial
from fisher_design_ax.configuration import (
    candidate_rows,
    configure_design,
    fitted_model,
    generation_node,
    generation_strategy,
    measured_curves,
    optimize_with_model,
)
from fisher_design_ax.loop import run
from fisher_design_ax.plots.effects import EffectsPlot, ImportancePlot
from fisher_design_ax.plots.held_out import HeldOutPlot
from fisher_design_ax.plots.maps import DesignPlot, SpecPlot, SuccessPlot
from fisher_design_ax.plots.progress import ErrorCurvePlot, MembersPlot
from fisher_design_ax.private.stock_spec import generator_spec
from fisher_design_ax.private.transition import RmseReached
from fisher_design_ax.reporting.page import report
from fisher_design_ax.running.trials import RunReport
from fisher_design_ax.sheets.attach import attach_measurements
from fisher_design_ax.sheets.formats import SheetFormat
from fisher_design_ax.sheets.results import SheetReport
from fisher_design_ax.sheets.rounds import read_sheet, write_sheet
from fisher_design_ax.stopping import RmseStoppingStrategy
from fisher_design_ax.storage.files import load, save, supply_code
from fisher_design_ax.study import Study, describe
from fisher_design_ax.updates import preview, update_space

__all__ = [
    "BinaryOutput",
    "Comparison",
    "CurveOutput",
    "DesignPlot",
    "EffectsPlot",
    "ErrorCurvePlot",
    "FittedModel",
    "HeldOutPlot",
    "ImportancePlot",
    "MembersPlot",
    "Options",
    "Output",
    "RmseReached",
    "RmseStoppingStrategy",
    "RunReport",
    "SheetFormat",
    "SheetReport",
    "SpecPlot",
    "Study",
    "SuccessPlot",
    "attach_measurements",
    "candidate_rows",
    "compare",
    "complete_trial",
    "configure_design",
    "describe",
    "fitted_model",
    "generation_node",
    "generation_strategy",
    "generator_spec",
    "load",
    "measured_curves",
    "optimize_with_model",
    "preview",
    "read_sheet",
    "report",
    "run",
    "save",
    "supply_code",
    "update_space",
    "write_sheet",
]
