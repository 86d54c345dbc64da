"""Flattens Label Studio's JSON export of text labels to a table."""

from typing import Any

from bert_tf import InputError
from bert_tf.data.tables.cells import Row
from bert_tf.data.tables.tables import DelimitedTable, Table

_ANSWER_TYPES = ("choices", "rating", "number")


def is_export(table: Table) -> bool:
    return not isinstance(table, DelimitedTable) and {"data", "annotations"} <= set(table.columns)


def flattened(table: Table, need_labels: bool) -> tuple[Table, list[str]]:
    """Returns the table and its answer columns, which are named after Label Studio's controls."""

    def parse(where: str, task: Row) -> tuple[Row, Row]:
        if not isinstance(task.get("data"), dict):
            raise InputError(f"{where}: 'data' is {task.get('data')!r:.40}, not an object. Export the tasks again.")
        if (answers := _answers(task.get("annotations"))) is None and need_labels:
            raise InputError(f"{where}: the task has no annotation, or it was cancelled. Label it, or remove it.")
        return task["data"] | {name: task[name] for name in ("id", "data") if name in task}, answers or {}

    tasks = list(table.parsed(parse))
    controls = list(dict.fromkeys(name for _, (_, answers) in tasks for name in answers))
    several = {name for _, (_, answers) in tasks for name, chosen in answers.items() if len(chosen) > 1}

    def cell(name: str, chosen: list[Any]) -> Any:
        return chosen if name in several else next(iter(chosen), None)

    rows = [(n, data | {name: cell(name, answers.get(name, [])) for name in controls}) for n, (data, answers) in tasks]
    columns = list(dict.fromkeys(name for _, row in rows for name in row))
    if not rows:
        table.bad_rows.report(table.path, good=0)
    return Table(table.path, columns, rows, table.unit, table.bad_rows), controls


def _answers(annotations: Any) -> dict[str, list[Any]] | None:
    """Returns the answers of the ground-truth annotation, or else of the first that was not cancelled."""
    done = [entry for entry in _objects(annotations) if not entry.get("was_cancelled")]
    if not done:
        return None
    results = _objects(max(done, key=lambda entry: bool(entry.get("ground_truth"))).get("result"))
    return {
        str(result.get("from_name")): value[kind] if isinstance(value[kind], list) else [value[kind]]
        for result in results
        if isinstance(value := result.get("value"), dict) and "start" not in value  # which would be a span's
        for kind in _ANSWER_TYPES
        if kind in value
    }


def _objects(items: Any) -> list[Row]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
