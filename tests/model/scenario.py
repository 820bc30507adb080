"""A source, a target and the model's verdict on each run between them."""

import re
from collections import Counter

import tableferry
from tests.model import logged
from tests.model.rules import expect
from tests.model.run import Run
from tests.model.targets import Contents
from tests.model.values import STAMPS


class Fault(AssertionError):
    @property
    def kind(self):
        """The same for a shorter script that shows the same thing."""
        return re.sub(r"\d+|'.*?'", "", str(self).partition("\n")[0])[:60]


def _times(contents):
    return {row.get(name) for row in contents.rows for name in STAMPS} - {None}


def _without_empty_columns(contents, names):
    empty = {name for name in names if all(row[name] is None for row in contents.rows)}
    columns, *rows = (
        {name: value for name, value in each.items() if name not in empty}
        for each in (contents.columns, *contents.rows)
    )
    return Contents(columns, rows)


class Scenario:
    def __init__(self, source, target):
        self.source = source
        self.target = target
        self.outcomes = Counter()
        self.was_refused = False
        self._runs = []

    def copy(self, **options):
        """Run the copy. The target must then be right, or unchanged after a refusal that the model has a reason for."""
        source, target = self.source, self.target
        options = self._usable(options)
        if not target.maker:
            self._runs = []
        if options.get("log"):
            source.make_way_for_the_log()
        run = Run(options, source, target, target.read(), list(self._runs), self.was_refused)
        assert run.selected_rows == [row for row in source.rows() if run.filter.holds(source, row)]
        expected = expect(run)
        try:
            report = tableferry.copy(source.url, target.url, tables="t", workers=1, **target.options, **options)
        except tableferry.TableferryError as error:
            self._judge_refusal(run, expected, error)
            return
        except Exception as error:
            raise Fault(f"The run crashed: {error!r}") from error
        run.after = target.read()
        if run.option("log"):
            self._judge_method(run, report["t"].notes)
            expected = expect(run)
        if expected.must_refuse:
            raise Fault(f"The run was not refused, though {expected.must_refuse}.")
        if faults := list(expected.faults(run.after)):
            raise Fault("\n".join(faults[:3]))
        if expected.most_sent is not None and report.rows > expected.most_sent:
            raise Fault(
                f"The run sent {report.rows} rows where {expected.most_sent} had changed.\n{report.tables[0].notes}"
            )
        if expected.is_idle and (report["t"].status != "unchanged" or run.after != run.before):
            raise Fault(f"The table was {report['t'].summary}, though nothing had changed.")
        if run.follows_source and not run.is_logged and len(_times(run.after) - _times(run.before)) > 1:
            raise Fault("The run wrote more than one timestamp.")
        self._runs.append(run)
        target.note_load(run.replaces)
        self.was_refused = False
        self.outcomes["right"] += 1

    def _judge_method(self, run, notes):
        run.why_compared = "".join(note for note in notes if note.startswith("It is compared with the source"))
        run.is_logged = bool(run.earlier) and not run.why_compared
        if run.why_compared and logged.needs_only_the_log(run):
            raise Fault(f"The log would have done. {run.why_compared}")
        if run.mode == "history":
            for fault in logged.timing_faults(run.after):
                raise Fault(fault)

    def _usable(self, options):
        """A user keeps the options up with the source's table."""
        names = {"price": self.source.amount}
        if "columns" in options:
            options["columns"] = [names.get(name, name) for name in options["columns"]]
        if "types" in options:
            options["types"] = {names.get(name, name): each for name, each in options["types"].items()}
        mode = options.get("mode")
        needs_key = mode in ("merge", "history") or (mode == "append" and "cursor" in options)
        if needs_key and not self.source.has_primary_key:
            options["key"] = "id"
        return options

    def _judge_refusal(self, run, expected, error):
        reasons = [reason for reason, message in expected.may_refuse.items() if re.search(message, str(error))]
        if not reasons or not isinstance(error, tableferry.Refused | tableferry.CheckFailed | tableferry.UsageError):
            raise Fault(f"No reason for {type(error).__name__}: {error}\nThe model allows {list(expected.may_refuse)}.")
        after = self.target.read()
        if not self.target.rolls_back_new_columns:
            after = _without_empty_columns(after, after.columns.keys() - run.before.columns.keys())
        if after != run.before:
            raise Fault(f"A refused run changed the target: {error}")
        self.was_refused = True
        self.outcomes[reasons[0]] += 1
