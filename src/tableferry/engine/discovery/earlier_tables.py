"""Which of the tables that earlier runs have recorded a job means, judged without the source."""

from tableferry.engine.discovery.source_catalog import UNNAMED_SCHEMA, fits
from tableferry.job.options import SOURCE_SCHEMA, Job, TableRequest, is_glob, split_names
from tableferry.model.runs import TableRun


def typed_names(request: TableRequest) -> list[str]:
    """Each name or glob that the request may stand for. Only the source could say which reading is right."""
    typed = request.table or "*"
    return [each.rpartition("=")[0].strip() or each for each in split_names(typed)]


def means(request: TableRequest, schema: str, run: TableRun) -> bool:
    """Whether the request stands for this table of the target, judged by names alone."""
    if not lands_in(request, schema):
        return False
    if request.query:
        return (request.name or "").casefold() == (run.table_name or "").casefold()
    if run.source_table is None:
        return False
    return run.source_table == request.table or any(label_fits(run.source_table, each) for each in typed_names(request))


def glob_of(job: Job, label: str) -> str | None:
    """The glob by which the job takes this table of the source. None if it names the table, or does not reach it."""
    typed = (each for request in job.requests if not request.query for each in typed_names(request))
    fitting = [each for each in typed if label_fits(label, each)]
    return fitting[0] if fitting and all(map(is_glob, fitting)) else None


def lands_in(request: TableRequest, schema: str) -> bool:
    if request.schema is None:
        return True
    wanted = request.schema.strip('"')
    return wanted.casefold() == schema.casefold() or fits(schema, wanted.replace(SOURCE_SCHEMA, "*"))


def is_excluded(job: Job, run: TableRun) -> bool:
    label = run.source_table or ""
    spellings = {label, label.partition(".")[2]} - {""}
    return any(label_fits(name, glob) for name in spellings for glob in job.exclude)


def label_fits(label: str, typed: str) -> bool:
    return label.casefold() == typed.casefold() or fits(label, typed) or fits(f"{UNNAMED_SCHEMA}.{label}", typed)
