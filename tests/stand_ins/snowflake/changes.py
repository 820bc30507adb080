"""DML. Every value passes through its column's declared type."""

from sqlglot import exp

from tests.stand_ins.snowflake import results
from tests.stand_ins.snowflake.catalog import Type, quote
from tests.stand_ins.snowflake.refusals import compilation
from tests.stand_ins.snowflake.translation import converted, to_duckdb


def insert(session, statement):
    table, columns = destination(session, statement.this)
    overwrite = statement.args.get("overwrite")
    session.start_change(table, lock=overwrite)
    query = to_duckdb(session, statement.expression)
    insertion = insertion_sql(session, table, columns, query)
    if overwrite:
        session.change(f"DELETE FROM {table.stored}")
    return results.listing(["number of rows inserted"], [[session.change(insertion)]])


def destination(session, node):
    """The table that `table` or `table (columns)` names, and those columns."""
    table = session.table(node.find(exp.Table))
    named = [table.column(name.name) for name in node.expressions]
    return table, named or table.columns


def insertion_sql(session, table, columns, query):
    offered = [stored for _, stored, *_ in session.duck.execute(f"DESCRIBE SELECT * FROM ({query})").fetchall()]
    if len(offered) != len(columns):
        message = f"Insert value list does not match column list expecting {len(columns)} but got {len(offered)}"
        raise compilation(message, 2020, "21S01")
    for column, stored in zip(columns, offered, strict=True):
        if column.type.stored == "JSON" and stored == "VARCHAR":
            expected = f"expecting {column.type} but got {Type.of_result(stored)} for column {column.name}"
            raise compilation(f"Expression type does not match column data type, {expected}", 2023, "22000")
    names = ", ".join(quote(column.name) for column in columns)
    values = ", ".join(converted(quote(column.name), column.type) for column in columns)
    kept = [f"{quote(column.name)} IS NOT NULL" for column in columns if table.logs_errors and not column.nullable]
    where = " AND ".join(["TRUE", *kept])
    return f"INSERT INTO {table.stored} ({names}) SELECT {values} FROM ({query}) AS offered({names}) WHERE {where}"


def update(session, statement):
    table = session.table(statement.this)
    session.start_change(table, lock=True)
    for assignment in statement.expressions:
        column = table.column(assignment.this.name)
        assignment.this.set("table", None)
        assignment.set("expression", exp.Var(this=converted(to_duckdb(session, assignment.expression), column.type)))
    count = session.change(to_duckdb(session, statement))
    return results.listing(["number of rows updated", "number of multi-joined rows updated"], [[count, 0]])


def delete(session, statement):
    session.start_change(session.table(statement.this), lock=True)
    return results.listing(["number of rows deleted"], [[session.change(to_duckdb(session, statement))]])


def merge(session, statement):
    session.start_change(session.table(statement.this), lock=True)
    return results.listing(["number of rows updated"], [[session.change(to_duckdb(session, statement))]])


def truncate(session, statement):
    table = session.table(statement.expressions[0])
    session.start_change(table, lock=True)
    session.change(f"DELETE FROM {table.stored}")
    table.loaded_files.clear()
    return results.status()
