"""The tab, the links and the forms, in Chromium on a real Airflow."""

import re

import duckdb
import pytest

from airflow_ferry.core.cdc.stats import CdcStats
from airflow_ferry.reporting.report import REPORT_KEY, Report, label
from tests.support.airflow import DagRun

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.servers

MARKUP = "<img src=x onerror=alert(1)>"


def open_tab(page, run):
    page.goto(f"/dags/{run.dag_id}/runs/{run.run_id}/plugin/ferry")


def row(page, task_id):
    return page.locator(f'.ferry [data-task="{task_id}"]').first


def percent(task):
    return int(task.get_by_role("progressbar").get_attribute("aria-valuenow") or 0)


def follow(page, link):
    with page.context.expect_page() as opened:
        link.click()
    opened.value.wait_for_url("**/app/jobs/*")
    url = opened.value.url
    opened.value.close()
    return url


def test_the_example_from_its_trigger_to_the_console(airflow, page, td, screenshot):
    td.hold("minutes_late")
    with duckdb.connect(airflow.home / "flights.duckdb"):  # The second move waits for its lock.
        page.goto("/dags/flights")
        page.get_by_test_id("trigger-dag-button").click()
        page.get_by_test_id("trigger-dag-submit").click()
        page.wait_for_url("**/runs/*")
        page.get_by_role("link", name="Ferry", exact=True).click()
        expect(row(page, "csv_to_sqlite")).to_contain_text("336,776 rows")
        move = row(page, "sqlite_to_duckdb")
        expect(move.locator(".state")).to_have_text("running")
        expect(move).to_contain_text("flights_sqlite flights→flights_duckdb flights")
        assert percent(move) == 0
    expect(move.get_by_role("progressbar")).to_have_attribute("aria-valuenow", "100")
    expect(move).to_contain_text("rows/s")

    query = row(page, "query")
    expect(query.locator(".state")).to_have_text("deferred")
    expect(row(page, "duckdb_to_td")).to_contain_text("336,776 rows")
    console = f"{td.url}/app/jobs/{td.jobs[-1].id}"
    assert follow(page, query.get_by_role("link", name="Job")) == console

    query.get_by_role("link", name="query").click()
    page.get_by_role("link", name="Details", exact=True).click()
    assert follow(page, page.get_by_role("link", name="Treasure Data job")) == console
    (run,) = airflow.api("GET", "/dags/flights/dagRuns")["dag_runs"]
    run = DagRun(airflow, "flights", run["dag_run_id"])
    open_tab(page, run)
    expect(query.locator(".state")).to_have_text("deferred")
    screenshot("run")

    td.release()
    expect(query).to_contain_text(re.compile(r"Job \d+ ↗ success"))
    expect(row(page, "td_to_duckdb")).to_contain_text("5 rows")
    assert run.wait() == "success"


@pytest.fixture(scope="module")
def assorted(airflow):
    return airflow.trigger("assorted")


def test_the_bar_follows_the_rows(airflow, assorted, page, screenshot):
    open_tab(page, assorted)
    gated = row(page, "gated")
    expect(gated).to_contain_text("100 of about 300 rows")
    assert percent(gated) == 33
    (airflow.home / "gate-1").touch()
    expect(gated.get_by_role("progressbar")).to_have_attribute("aria-valuenow", "66")
    screenshot("moving")
    (airflow.home / "gate-2").touch()
    expect(gated.locator(".state")).to_have_text("success")
    assert percent(gated) == 100


def test_a_mapped_task_is_one_row_that_opens(assorted, page, screenshot):
    open_tab(page, assorted)
    page.get_by_role("button", name="2 of 2 done").click()
    expect(row(page, "all.copy")).to_contain_text("400 rows")
    expect(page.locator(".instances .who a")).to_have_text(["main.orders", "main.refunds"])
    screenshot("mapped")


def test_an_error_is_shown_as_text_without_its_secret(assorted, page):
    open_tab(page, assorted)
    failing = row(page, "failing")
    expect(failing.locator(".error")).to_contain_text(f"PermissionError: {MARKUP} refused ***")
    expect(failing.locator(".route")).to_contain_text(f"warehouse {MARKUP}")
    assert page.locator(".ferry img").count() == 0


def test_the_tab_follows_the_theme(assorted, page, screenshot):
    open_tab(page, assorted)
    link, colours = row(page, "failing").get_by_role("link", name="failing"), set()
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("html")).to_have_class(re.compile(scheme))
        colours.add(link.evaluate("link => getComputedStyle(link).color"))
        screenshot(scheme)
    assert len(colours) == 2


def test_each_user_gets_what_airflow_allows(assorted, ask):
    assorted.wait_for("failing", "failed")
    run = {"run_id": assorted.run_id}
    for path in ("dags/assorted/run", "dags/assorted/history", "static/tab.js", "dags/~/history"):
        refusal = ask(None, path, **run)
        assert (refusal.status_code, refusal.json().keys()) == (401, {"detail"})
    for path in ("dags/assorted/run", "dags/assorted/history"):
        assert ask("outsider", path, **run).status_code == 403
        assert ask("outsider", path, **run, dag_id="plain").status_code == 403
    assert ask("outsider", "dags/plain/run", **run).status_code == 404
    assert ask("outsider", "dags/~/history").json() == {"runs": [], "series": []}
    assert "PermissionError" in ask("admin", "dags/assorted/run", **run).text
    without_logs = ask("no_logs", "dags/assorted/run", **run).text
    assert "failing" in without_logs
    assert "PermissionError" not in without_logs


def test_an_errors_message_is_for_readers_of_logs_alone(airflow, assorted, ask):
    assorted.wait_for("failing", "failed")
    instance = f"/dags/assorted/dagRuns/{assorted.run_id}/taskInstances/failing"
    seen = [airflow.api("GET", instance + part) for part in ("", "/state-store", "/xcomEntries")]
    assert "ferry_report" in str(seen)
    assert "refused" not in str(seen)
    assert "refused ***" in ask("admin", "dags/assorted/run", run_id=assorted.run_id).text


def test_the_history_marks_a_load_that_shrank(airflow, page, screenshot):
    runs = [airflow.trigger("nightly", {"rows": rows}) for rows in (380, 400, 390, 40)]
    assert {run.wait() for run in runs} == {"success"}
    page.goto("/dags/nightly")
    page.get_by_role("link", name="Ferry", exact=True).last.click()
    rows = page.get_by_role("figure", name="Rows")
    expect(rows.locator("figcaption")).to_have_text("Rows40median 385")
    expect(rows.locator("a div")).to_have_class(["", "", "", "odd"])
    expect(page.get_by_role("figure", name="Duration").get_by_role("link")).to_have_count(4)
    screenshot("history")
    rows.get_by_role("link").last.click()
    expect(row(page, "orders")).to_contain_text("40 rows")


def test_a_dag_without_ferry_tasks_says_what_would_show(airflow, page, screenshot):
    run = airflow.trigger("plain")
    page.goto("/dags/plain/plugin/ferry-history")
    expect(page.locator(".ferry")).to_contain_text("No Ferry task of this Dag has finished yet")
    open_tab(page, run)
    expect(page.locator(".ferry")).to_contain_text("No Ferry task ran in this run")
    screenshot("empty")


def test_a_captures_lag_is_shown(airflow, page, screenshot):
    # The report is a real one, put in place here: this Airflow has no PostgreSQL.
    report = Report("cdc", try_number=1, source=label("shop", name="orders"))
    report.note_capture(CdcStats(inserts=1200, deletes=3, lag_seconds=75, retained_wal_bytes=2e6))
    run = airflow.trigger("capture")
    assert run.wait() == "success"
    path = f"/taskInstances/nothing/state-store/{REPORT_KEY}"
    run.api("PUT", path, json={"value": report.to_json()})
    open_tab(page, run)
    facts = ["1,200 inserted, 0 updated, 3 deleted", "lag 1 min 15 s", "2.0 MB of WAL kept"]
    expect(row(page, "nothing").locator(".facts span")).to_contain_text(facts)
    screenshot("capture")


@pytest.mark.parametrize(
    ("kind", "name", "secret", "hidden"),
    [
        ("treasure_data", "Treasure Data", "API key", ["Login", "Port"]),
        ("ingestr", "ingestr URI", "URI", ["Host", "Login", "Port", "Schema"]),
    ],
)
def test_a_connection_form(airflow, page, screenshot, kind, name, secret, hidden):
    page.goto("/connections")
    page.get_by_role("button", name="Add Connection").click()
    form = page.get_by_role("dialog")
    form.locator("[name=connection_id]").fill(f"new_{kind}")
    form.get_by_role("combobox").first.fill(name)
    page.get_by_role("option", name=name).click()
    field = form.get_by_label(secret, exact=True)
    field.fill("1/typed-in-the-form")
    screenshot(kind)
    assert field.get_attribute("type") == "password"
    assert [text for text in hidden if form.get_by_label(text, exact=True).count()] == []
    form.get_by_role("button", name="Save").click()
    expect(form).to_be_hidden()
    saved = airflow.api("GET", f"/connections/new_{kind}")
    assert (saved["conn_type"], saved["password"]) == (kind, "***")
