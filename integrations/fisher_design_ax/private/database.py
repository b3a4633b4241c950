"""Listeners on Ax's database sessions, which act only on experiments with a design.

Ax writes its copy of a row without reading the stored one, even during a load. A listener discards
the writes of a load, and rejects, within the writing transaction, any other write that would revert
another client's change.
"""

import json
import sys
import traceback
from weakref import WeakSet

from ax.api.client import Client
from ax.core.trial_status import TrialStatus
from ax.storage.sqa_store import db
from ax.storage.sqa_store.sqa_classes import (
    SQAAnalysisCard,
    SQAExperiment,
    SQAGenerationStrategy,
    SQATrial,
)
from sqlalchemy import Connection, Engine, event, inspect, text
from sqlalchemy.orm import Session

from fisher_design.codec import JsonObject
from fisher_design_ax.private.hooks import install_hooks
from fisher_design_ax.private.revisions import REVISIONS

_NODE_TYPE = "FisherDesignNode"
_CHECKED_ENGINES: WeakSet[Engine] = WeakSet()


@event.listens_for(Session, "after_begin")
def _upgrade_schema(session: Session, transaction: object, connection: Connection) -> None:
    """Add the column that Ax 1.4 needs to a database in which Ax 1.3 stored a design."""
    factory, engine = db.SESSION_FACTORY, connection.engine
    is_ax_engine = factory is not None and factory.session_factory.kw["bind"] is engine
    if engine in _CHECKED_ENGINES or not is_ax_engine:
        return
    schema, column = inspect(connection), SQAAnalysisCard.__table__.c.ttl_timestamp
    table = column.table.name
    names = {c["name"] for c in schema.get_columns(table)} if schema.has_table(table) else ()
    if names and column.name not in names and _has_design(connection):
        connection.exec_driver_sql(f"ALTER TABLE {table} ADD {column.name} BIGINT")
    _CHECKED_ENGINES.add(engine)


@event.listens_for(Session, "before_flush")
def _reject_stale_write(session: Session, *_: object) -> None:
    rows = [*session.new, *session.dirty]
    experiments = [row for row in rows if isinstance(row, SQAExperiment)]
    strategies = [row for row in rows if isinstance(row, SQAGenerationStrategy)]
    trials = [row for row in rows if isinstance(row, SQATrial)]
    children: list[SQATrial | SQAGenerationStrategy] = [*trials, *strategies]
    ids = [*(row.id for row in experiments), *(row.experiment_id for row in children)]
    if (experiment_id := next(filter(None, ids), None)) is None:
        return
    connection = session.connection()
    if not _has_design(connection, experiment_id):
        return
    client, is_loading = _find_caller()
    if client is not None:
        install_hooks(client)
    if is_loading:
        session.expunge_all()
        return
    # This changes nothing, but takes the write lock before the stored rows are read.
    key = {"id": experiment_id}
    connection.execute(text("UPDATE experiment_v2 SET id = id WHERE id = :id"), key)
    query = text("SELECT properties FROM experiment_v2 WHERE id = :id")
    stored_log = _get_log(json.loads(connection.scalar(query, key) or "{}"))

    written_properties = [row.properties for row in experiments]
    nodes = [node for row in strategies for node in row.nodes or ()]
    written_properties += [node for node in nodes if node["__type"] == _NODE_TYPE]
    if not all(_get_log(item).startswith(stored_log) for item in written_properties):
        raise _build_conflict_error("changed this experiment's parameters, objective or options")
    removed_trials = [t for row in experiments for t in inspect(row).attrs.trials.history.deleted]
    removed_runs = [r for s in strategies for r in inspect(s).attrs.generator_runs.history.deleted]
    if removed_trials or any(run.trial_id for run in removed_runs):
        raise _build_conflict_error("added trials to this experiment")
    if (index := _find_stale_trial(connection, experiment_id, trials)) is not None:
        raise _build_conflict_error(f"added or changed trial {index} of this experiment")


def _find_caller() -> tuple[Client | None, bool]:
    """Return the client that is writing, and whether `load_from_database` is constructing it.

    The call stack is the only source of that client, which Ax passes to none of the plug-in's code.
    """
    client, is_loading = None, False
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__") == Client.__module__:
            client = client or frame.f_locals.get("self")
            is_loading |= frame.f_code.co_name == "load_from_database"
    return client, is_loading


def _has_design(connection: Connection, experiment_id: int | None = None) -> bool:
    """Return whether the experiment, by default any experiment, has a design.

    The queries are text, because SQLAlchemy warns of Ax's column types in any that it compiles.
    """
    condition = "" if experiment_id is None else "experiment_id = :id AND"
    query = f"SELECT id FROM generation_strategy WHERE {condition} nodes LIKE :pattern LIMIT 1"
    values = {"id": experiment_id, "pattern": f"%{_NODE_TYPE}%"}
    return connection.scalar(text(query), values) is not None


def _find_stale_trial(
    connection: Connection, experiment_id: int, trials: list[SQATrial]
) -> int | None:
    """Return the index of the first trial whose stored row has a change that `trials` lacks."""
    if not (by_index := {trial.index: trial for trial in trials}):
        return None
    query = text(
        "SELECT id, `index`, status, properties FROM trial_v2 "
        "WHERE experiment_id = :id AND `index` BETWEEN :first AND :last"
    )
    bounds = {"id": experiment_id, "first": min(by_index), "last": max(by_index)}
    stored: dict[int, dict[int, tuple[TrialStatus, str]]] = {index: {} for index in by_index}
    for row_id, index, code, properties in connection.execute(query, bounds):
        stored.get(index, {})[row_id] = TrialStatus(code), _get_log(json.loads(properties or "{}"))
    for index, trial in by_index.items():
        if trial.id in stored[index]:
            (status, stored_log), log = stored[index][trial.id], _get_log(trial.properties)
            # Ax's own calls may end a trial without adding a revision.
            is_reverted = status.is_terminal and trial.status != status and log == stored_log
            if is_reverted or not log.startswith(stored_log):
                return index
        elif stored[index]:
            return index
    return None


def _get_log(properties: JsonObject | None) -> str:
    return (properties or {}).get(REVISIONS, "")


def _build_conflict_error(change: str) -> FileExistsError:
    return FileExistsError(
        f"Another client has {change} in the database, so this write is rejected. Call "
        "Client.load_from_database again, and repeat the last call on the new client."
    )
