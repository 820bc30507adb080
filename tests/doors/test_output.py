"""What the commands print: to a pipe, as JSON, and on a terminal."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import tableferry
from scripts.record_demo import on_a_terminal
from tableferry.cli import terminal
from tableferry.cli.outcomes import Outcomes

ODD = [
    'it\'s "so"; --',
    "back\\slash\\",
    "%s %(x)s 100%",
    "{0} {x} ${HOME}",
    "../up",
    "a*?[b]",
    "[bold red]x[/] [/y] :smile:",
    "\x1b]0;title\x07\x1b[2J\x9b\u202e",
    "one\nError: two\r",
]
CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")


def shown(text):
    return "".join(ascii(character)[1:-1] if not character.isprintable() else character for character in text)


def add_table(desk, text):
    """One whose name, column and value are all `text`."""
    name, value = '"{}"'.format(text.replace('"', '""')), "'{}'".format(text.replace("'", "''"))
    desk.change(f"CREATE TABLE {name} (id INTEGER PRIMARY KEY, {name} TEXT); INSERT INTO {name} VALUES (1, {value})")
    return name


def test_a_pipe_gets_plain_lines_on_stderr(desk):
    outcome = desk.copy("-t", "orders")
    assert outcome.out == ""
    assert re.fullmatch(
        r"'orders': copied, 2 rows in [\d.]+ s\nCopied 2 rows in 1 table in [\d.]+ s to .*shop.duckdb\n", outcome.err
    )
    assert desk.copy("-q").err == ""


def test_json_is_all_that_stdout_holds(desk):
    plan = desk.run("plan", "shop.db", "shop.duckdb", "-t", "users=u", "--json").json
    assert desk.files() == ["shop.db"]
    assert plan["tables"][0]["columns"][0] == {
        "source": "uid",
        "source_type": "INTEGER",
        "target": "uid",
        "target_type": "BIGINT",
    }
    report = desk.copy("-t", "users=u", "--json", "-v", "--run-id", "monday").json
    assert (report["ok"], report["rows"], report["run_id"], report["tables"][0]["target"]) == (True, 2, "monday", "u")
    assert desk.copy("-t", "users=u", "--json", "--run-id", "monday").json["tables"][0]["status"] == "skipped"


def test_one_failed_table_lets_the_others_finish(desk):
    outcome = desk.copy("-t", "orders,users", "--type", "email=integer", "--json")
    assert outcome.status == 1
    assert [table["status"] for table in outcome.json["tables"]] == ["copied", "failed"]
    log = desk.copy("-t", "orders,users", "--type", "email=integer").err
    assert re.search(r"Copied 2 rows in 1 table in .* \(1 table failed\)\n", log)


def test_verify_and_plan_exit_with_1_on_a_difference_or_a_refusal(desk):
    desk.copy()
    assert desk.run("verify", "shop.db", "shop.duckdb").status == 0
    desk.change("UPDATE users SET age = '31' WHERE uid = 1")
    verified = desk.run("verify", "shop.db", "shop.duckdb")
    assert verified.status == 1
    assert "changed: uid = 1: age is '31' in the source, '30' in the target\nNot equal: 1 of 4" in verified.out
    planned = desk.run("plan", "shop.db", "shop.duckdb", "-t", "users=orders")
    assert planned.status == 1
    assert re.search("Refused: .*--mode replace", planned.out)


@pytest.mark.parametrize("text", ODD, ids=ascii)
def test_names_and_values_stay_text(desk, text):
    name = add_table(desk, text)
    ends = ("shop.db", "shop.duckdb", "-t", text)
    plan, copy = desk.run("plan", *ends), desk.run("copy", *ends, "-v")
    assert desk.rows(f"SELECT {name} FROM {name}") == [(text,)]
    refusal = desk.run("copy", *ends, "--type", f"{text}=integer")
    files = desk.run("copy", "shop.db", "deep/out", "-t", text)
    desk.change(f"UPDATE {name} SET {name} = 'other'")
    verify = desk.run("verify", *ends)

    assert f"\n{shown(text)} → {shown(text)}  (" in plan.out
    assert f"{text!r}: copied" in copy.err
    assert repr(text) in refusal.err
    assert f"{shown(text)} is 'other' in the source, {text!r} in the target" in verify.out
    assert desk.run("verify", *ends, "--json").json["tables"][0]["source"] == text
    assert not Path("deep/up").exists()
    for outcome in (plan, copy, refusal, files, verify):
        assert not CONTROL.search(outcome.out + outcome.err)
        assert "\nError: two" not in outcome.out + outcome.err
        assert "Unexpected" not in outcome.err


def test_an_error_that_quotes_a_name_stays_on_its_line(desk):
    outcome = desk.copy("-t", "users", "--where", "[one\nError: two\x1b[2J] = 1")
    assert "no such column" in outcome.err
    assert "\nError: two" not in outcome.err and not CONTROL.search(outcome.err)


def test_a_terminal_gets_bars_and_a_summary_with_names_as_text(desk):
    for text in ODD:
        add_table(desk, text)
    screen = on_a_terminal([desk.program, "copy", "shop.db", "shop.duckdb"], desk.folder, columns=200)

    assert "━" in screen and "0 rows" in screen
    assert screen.rindex("\x1b[?25h") > screen.rindex("\x1b[?25l"), "the cursor is left hidden"
    assert not re.search("\x1b]0|\x1b\\[2J|\x9b|\u202e", screen)
    plain = re.sub(r"\x1b\[[\d;?]*\w", "", screen)
    for text in ODD:
        assert re.search(rf"{re.escape(shown(text))} +copied +1 ", plain)
    assert "Copied 14 rows in 13 tables" in plain


def test_a_bar_shows_rows_rate_and_time_left(monkeypatch, capsys):
    now = [0]
    monkeypatch.setattr("rich.console.monotonic", lambda: now[0])
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    with terminal.Bars(Outcomes()) as bars:
        bars.started("orders", 10_000)
        for second in (1, 2):
            now[0] = second
            bars.advanced("orders", second * 1000)
    assert re.search(r"orders .* 2,000 rows  1,000/s .*0:00:08", capsys.readouterr().err)


def test_an_ascii_terminal_gets_escapes_and_no_error(desk):
    add_table(desk, "東京")
    command = [desk.program, "plan", "shop.db", "out"]
    done = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "latin-1"}, capture_output=True, check=True)
    assert rb"\u6771\u4eac" in done.stdout


def test_the_demo_runs_twice_and_its_next_steps_work(desk):
    outcome = desk.run("demo", "my demo")
    assert re.search(r"'São Paulo' +9007199254740993 +1319\.80", outcome.out)
    steps = outcome.out.partition("Try next:\n")[2].splitlines()
    assert [desk.run(*shlex.split(step)[1:]).status for step in steps] == [0, 0, 0]
    assert desk.run("demo", "my demo").status == 0


def test_the_demo_spares_a_users_own_shop(desk):
    before = Path("shop.db").read_bytes()
    assert "has a shop.db or shop.duckdb that the demo did not make" in desk.run("demo", ".").err
    assert Path("shop.db").read_bytes() == before


def imports_of(*arguments):
    """The modules that the command loads, and what it prints."""
    command = [sys.executable, "-X", "importtime", "-m", "tableferry", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}, done.stdout


def test_help_imports_no_engine(desk):
    imported, printed = imports_of("copy", "--help")
    assert "--cursor" in printed and "click" in imported
    assert not imported & {"pyarrow", "duckdb", "numpy", "rich", "yaml", "pymysql"}


@pytest.mark.parametrize(("target", "of_the_other"), [("out/", "duckdb"), ("out.duckdb", "pyarrow.parquet")])
def test_a_small_plain_copy_imports_only_what_it_uses(desk, target, of_the_other):
    imported, _ = imports_of("copy", "shop.db", target)
    assert "tableferry.engine.loading.table" in imported
    libraries = "boto3 llvmlite pandas.core psycopg pyarrow.dataset pymysql rich sqlalchemy sqlglot yaml"
    ours = "engine.capture engine.check engine.mirror engine.verify model.checks model.status sources.change_log"
    assert not imported & {of_the_other, *libraries.split(), *(f"tableferry.{name}" for name in ours.split())}


@pytest.mark.parametrize(
    ("typed", "offered"), [("ve", "verify"), ("copy a b --cur", "--cursor"), ("copy a b --mode mi", "mirror")]
)
def test_completion_in_bash(desk, typed, offered):
    script = f"""eval "$(_TABLEFERRY_COMPLETE=bash_source tableferry)"
        COMP_WORDS=(tableferry {typed}); COMP_CWORD={len(typed.split())}
        _tableferry_completion tableferry; echo "${{COMPREPLY[@]}}" """
    environment = os.environ | {"PATH": f"{desk.program.parent}:{os.environ['PATH']}"}
    assert subprocess.check_output(["bash", "-c", script], env=environment, text=True) == f"{offered}\n"


def test_completion_offers_files(desk):
    asked = {"_TABLEFERRY_COMPLETE": "bash_complete", "COMP_WORDS": "tableferry copy sh", "COMP_CWORD": "2"}
    assert subprocess.check_output([desk.program], env=os.environ | asked, text=True) == "file,sh\n"


@pytest.mark.parametrize("method", ["started", "advanced", "finished"])
def test_any_one_method_of_progress_can_be_overridden(desk, method):
    seen = set()
    own = {"__init__": lambda self: None, method: lambda self, table, _: seen.add(table)}
    tableferry.copy("shop.db", "shop.duckdb", tables="users", progress=type("Own", (tableferry.Progress,), own)())
    assert seen == {"users"}


def test_progress_hears_that_a_mirror_stages_every_table_before_it_publishes_any(desk):
    events = []

    class Listener(tableferry.Progress):
        def queued(self, tables):
            events.append(("queued", *tables))

        def staged(self, table):
            events.append(("staged",))

        def finished(self, table, report):
            events.append((table, report.summary))

    job = {"tables": ["orders", "users"], "mode": "mirror"}
    tableferry.copy("shop.db", "shop.duckdb", **job)
    desk.change("DELETE FROM orders WHERE id = 1; UPDATE users SET age = '31' WHERE uid = 1")
    tableferry.copy("shop.db", "shop.duckdb", progress=Listener(), **job)

    assert events == [
        ("queued", "orders", "users"),
        ("staged",),
        ("staged",),
        ("orders", "copied (1 deleted)"),
        ("users", "copied (1 updated)"),
    ]
