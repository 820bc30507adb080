"""The SQL that takes staged rows into their table. A mode chooses its steps from these."""

from collections.abc import Sequence

from tableferry.model.schema import FLOATS
from tableferry.model.steps import Step
from tableferry.targets.base import TargetColumn
from tableferry.targets.sql.row_clauses import RowClauses


class SqlRowStatements(RowClauses):
    """The `RowStatements` of a database."""

    # Steps

    def insert(self) -> list[Step]:
        return [self._insert(self._select())]

    def overwrite(self) -> list[Step]:
        *clearing, filling = self.dialect.overwrite(self.table, self.names, self._select())
        return [*(Step(sql, "clear") for sql in clearing), Step(filling, "write", "inserted")]

    def upsert(self) -> list[Step]:
        write_plan = self.write_plan
        loaded = {column.name for column in write_plan.columns}
        loads_whole_rows = all(each.name in loaded or each.is_computed for each in write_plan.stored.columns or ())
        pinned = self.dialect.pinned_columns(write_plan.stored)
        if self.dialect.reinserts(write_plan) and loads_whole_rows and pinned is None:
            return self._delete_and_insert()
        return self._update_and_insert(pinned or frozenset())

    def delete(self) -> list[Step]:
        return [Step(f"DELETE FROM {self.table} {self._deleted_rows('USING')}", "delete", "deleted")]

    def mark(self) -> list[Step]:
        return [Step(f"{self.marking()} {self._deleted_rows('FROM')} AND {self.is_live()}", "delete", "deleted")]

    def close_versions(self) -> list[Step]:
        sql = f"{self.marking()} FROM {self.winners()} WHERE {self.matches()} AND {self.is_live()}"
        return [Step(sql, "write", "reinserted")]

    def close_at_times(self) -> list[Step]:
        sql = f"{self.marking(self._staged_time())} {self._deleted_rows('FROM')} AND {self.is_live()}"
        return [Step(sql, "clear", "deleted")]

    def exchange(self, marks: bool) -> list[Step]:
        if not marks:
            return [Step(f"DELETE FROM {self.table} WHERE {self.is_deleted()}", "clear", "deleted"), *self.insert()]
        # Of several equal rows, no statement can change only some. So marked copies are added, and the rest replaced.
        return [
            Step(self.dialect.insert(self.table, self.names, self.select_surplus()), "clear", "deleted"),
            Step(f"DELETE FROM {self.table} WHERE {self.is_deleted()} AND {self.is_live()}", "clear"),
            *self.insert(),
        ]

    # Queries

    def select_staged(self) -> str:
        values = (
            f"CAST({self.value(column)} AS {column.declared}) AS {self.dialect.quote(column.name)}"
            for column in self.write_plan.columns
        )
        return f"SELECT {', '.join(values)} FROM {self.winners()}"

    def select_stored(self) -> str:
        return f"SELECT {', '.join(map(self._kept, self.write_plan.columns))} FROM {self.table}"

    def select_unmatched(self) -> str:
        return (
            f"{self.select_stored()} WHERE NOT ({self.is_overwritten()} OR {self.is_removed()} OR {self._is_marked()})"
        )

    def select_marked(self) -> str:
        return f"SELECT {self._marked_values()} FROM {self.table} WHERE {self._is_marked()}"

    def select_closed_at_times(self) -> str:
        values = []
        for column in self.write_plan.columns:
            if column.name == self.write_plan.marker:
                values.append(self._staged_time())
            elif column.name in self.marked_columns:
                values.append(self.now())
            else:
                values.append(f"{self.table}.{self.dialect.quote(column.name)}")
        rows = f"{self.table}, {self.deleted_keys} s WHERE {self.matches_deleted()} AND {self.is_live()}"
        return f"SELECT {', '.join(values)} FROM {rows}"

    def select_surplus(self) -> str:
        dialect = self.dialect
        columns = [column for column in self.write_plan.compared_columns if column.name not in self.write_plan.migrated]
        names = ", ".join(dialect.quote(column.name) for column in self.write_plan.columns)
        stored = (
            f"SELECT {names}, 0 AS tableferry_staged FROM {self.table} WHERE {self.is_deleted()} AND {self.is_live()}"
        )
        staged = f"SELECT {names}, 1 FROM ({self.select_staged()}) s"
        parts = [part for column in columns for part in dialect.exact(dialect.quote(column.name), column)]
        aliases = [f"tableferry_{number}" for number in range(len(parts))]
        compared = ", ".join(f"{part} AS {alias}" for part, alias in zip(parts, aliases, strict=True))
        both = f"SELECT {names}, tableferry_staged, {compared} FROM ({stored} UNION ALL {staged}) b"
        same = ", ".join(aliases)
        counted = (
            f"SELECT {names}, tableferry_staged, SUM(tableferry_staged) OVER (PARTITION BY {same}) AS tableferry_rows, "
            f"ROW_NUMBER() OVER (PARTITION BY {same}, tableferry_staged ORDER BY tableferry_staged) AS tableferry_rank "
            f"FROM ({both}) c"
        )
        is_surplus = "tableferry_staged = 0 AND tableferry_rank > tableferry_rows"
        return f"SELECT {self._marked_values()} FROM ({counted}) r WHERE {is_surplus}"

    def select_tied_key(self) -> str:
        """A key whose newest staged rows differ, so that nothing says which should win."""
        keys = ", ".join(map(self.dialect.shown, self.write_plan.key_columns))
        ranked = (
            f"SELECT {self.names}, RANK() OVER ({self.window()}) AS tableferry_rank, "
            f"COUNT(*) OVER (PARTITION BY {self.key()}) AS tableferry_rows FROM {self.staged} s"
        )
        # Not DISTINCT, which would take 'a' and 'a ' for one value in Redshift.
        whole_row = self.identity(self.write_plan.columns)
        newest = (
            f"SELECT {self.names} FROM ({ranked}) r WHERE tableferry_rank = 1 AND tableferry_rows > 1 "
            f"GROUP BY {whole_row}"
        )
        return f"SELECT {keys} FROM ({newest}) n GROUP BY {self.key()} HAVING COUNT(*) > 1 LIMIT 1"

    def _staged_time(self) -> str:
        return self.value(self.write_plan.deleted_columns[-1])

    def _deleted_rows(self, join: str) -> str:
        """The end of a DELETE or an UPDATE, which `join` the deleted keys by USING and by FROM."""
        if self.deleted_keys is None:
            return f"WHERE {self.is_deleted()}"
        return f"{join} {self.deleted_keys} s WHERE {self.matches_deleted()}"

    def _is_marked(self) -> str:
        """The condition that `mark` or `close_versions` changes a row."""
        mode, conditions = self.write_plan.mode, []
        if mode.keeps_versions:
            conditions.append(self.is_written())
        if mode.upserts and mode.deletes == "mark":
            conditions.append(self.is_deleted())
        return f"(({' OR '.join(conditions)}) AND {self.is_live()})" if conditions else "FALSE"

    def _marked_values(self) -> str:
        return ", ".join(
            f"CAST({self.now()} AS {column.declared})" if column.name in self.marked_columns else self._kept(column)
            for column in self.write_plan.columns
        )

    def _delete_and_insert(self) -> list[Step]:
        delete = f"DELETE FROM {self.table} USING {self.winners()} WHERE {self.matches()}"
        steps = [Step(delete, "write", "reinserted"), *self.insert()]
        # Sifting has looked for them already, and a mirror counts its rows afterwards.
        if self.write_plan.spares_unchanged or self.write_plan.is_mirrored:
            return steps
        return [Step(self.select_repeat(), "write", finds_repeat=True), *steps]

    def _update_and_insert(self, pinned: frozenset[str]) -> list[Step]:
        write_plan = self.write_plan
        absent = f"{self._select()} WHERE NOT {self.is_stored()}"
        # A float key is written too, since 0 matches -0.
        others = [each for each in write_plan.columns if each.name not in write_plan.key or each.type.kind in FLOATS]
        others = [column for column in others if self.dialect.can_update(write_plan.stored, column)]
        if not others:
            return [self._insert(absent)]
        free = [column for column in others if column.name not in pinned]
        count = f"SELECT COUNT(*) FROM {self.table}, {self.winners()} WHERE {self.matches()}"
        steps = [Step(self._update(free) if free else count, "write", "updated"), self._insert(absent)]
        for column in others:
            if column.name in pinned:  # only where it differs
                stored = f"{self.table}.{self.dialect.quote(column.name)}"
                same = self.dialect.same_value(stored, self.value(column), column)
                steps.append(Step(f"{self._update([column])} AND NOT COALESCE({same}, FALSE)", "write"))
        return steps

    def _update(self, columns: Sequence[TargetColumn]) -> str:
        assignments = ", ".join(f"{self.dialect.quote(column.name)} = {self.value(column)}" for column in columns)
        return f"UPDATE {self.table} SET {assignments} FROM {self.winners()} WHERE {self.matches()}"

    def _insert(self, select: str) -> Step:
        return Step(self.dialect.insert(self.table, self.names, select), "write", "inserted")

    def _select(self) -> str:
        return f"SELECT {', '.join(map(self.value, self.write_plan.columns))} FROM {self.winners()}"

    def _kept(self, column: TargetColumn) -> str:
        """What a row that is not written again is to hold in this column."""
        name = self.dialect.quote(column.name)
        for leftover in self.write_plan.hiding.leftovers:
            if leftover.column.name == column.name and not leftover.objection:
                cleared = f"CAST(NULL AS {column.declared})"
                if self.write_plan.spares_unchanged and column in self.write_plan.compared_columns:
                    cleared = f"CASE WHEN {self.is_spared()} THEN {name} ELSE {cleared} END"
                return f"{cleared} AS {name}"
        return name
