"""The dashboard as a person uses it. They are one module so that they share one browser."""

import re
import sys
from pathlib import Path
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run

pytestmark = pytest.mark.tools

# Its first attempt fails. The second draws a progress bar, and waits for a file.
TRAINING = r"""
import os, sys, time
attempt, rank = int(os.environ["MLRUN_ATTEMPT"]), int(os.environ["MLRUN_RANK"])
for step in range(10 * attempt - 10, 10 * attempt):
    print(f"mlrun-metric step={step} loss={1 / (step + 1)}")
if attempt == 1:
    open(f"{sys.argv[1]}.{rank}", "w").close()
    while not os.path.exists(f"{sys.argv[1]}.{1 - rank}"):
        time.sleep(0.05)
    raise OSError("no data")
print("\x1b[32mgreen\x1b[0m\n10%|#   |\r50%|##  |", end="", flush=True)
while not os.path.exists(sys.argv[1]):
    time.sleep(0.05)
print("\r100%|####|\nmlrun-metric step=20 loss=0.001")
"""
FLOOD = """
import time
for _ in range(20_000):
    print("flood\\n" * 500, end="")
    time.sleep(0.005)
"""
MARKUP = "<img src=x onerror=alert(1)><b id=bold>{{7*7}}${alert(2)}`'\"<!--<script>"


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def open_tab(page, name):
    page.get_by_role("tab", name=name).click()


def column(page, number):
    return page.locator(f"tbody td:nth-child({number})")


def drawn(chart, expression):
    """Evaluates an expression of `option`, which is what ECharts was given."""
    return chart.locator(".canvas").evaluate(
        f"""async (canvas) => {{
            const {{ echarts }} = await import("nicegui-echart");
            const option = echarts.getInstanceByDom(canvas).getOption();
            return {expression};
        }}"""
    )


def finished(client, run_id, phase="COMPLETED", metrics=None, **fields):
    run = client.create(run_id=run_id, run_phase=phase, **fields)
    if metrics:
        client.metrics.write(run, metrics)
    return run


def test_a_live_run_is_followed_from_an_empty_table_to_its_end(
    page, visit, client, project, tmp_path
):
    visit("/")
    expect(page.get_by_text(f"mlrunctl run -p {project} -- python train.py")).to_be_visible()
    command = [sys.executable, "-c", TRAINING, str(tmp_path / "go")]
    client.create(run_id="live", command=command, roles={"worker": 2}, retries=1)
    page.get_by_role("link", name="live").click()

    log, chart = page.get_by_role("log"), page.get_by_role("figure", name="loss")
    expect(log.locator(".unfinished .words")).to_have_text(["50%|##  |"] * 2)
    expect(log.get_by_text("green").first).to_have_css("color", "rgb(24, 122, 72)")
    expect(page.locator(".lane").first.locator(".bar")).to_have_text(
        ["1 · failed", "2 · under way"]
    )
    expect(page.locator(".lane-name")).to_contain_text(["Attempts", "worker-0", "worker-1"])
    expect(chart.locator("b")).to_have_text("0.05")
    expect(log.locator(".unfinished .words").last).to_be_in_viewport()

    (tmp_path / "go").touch()
    expect(page.locator(".badge")).to_have_text("Completed")
    expect(log.get_by_text("100%|####|")).to_have_count(2)
    expect(log.get_by_text("50%")).to_have_count(0)
    expect(chart.locator("b")).to_have_text("0.001")
    expect(chart).to_have_attribute("data-points", "21")
    assert drawn(chart, "option.series.at(-1).markLine.data.map((mark) => mark.xAxis)") == [10]

    page.get_by_role("combobox", name="Replica").click()
    page.get_by_role("option", name="worker-1").click()
    page.keyboard.press("Escape")
    page.get_by_label("Search the log").fill("green")
    page.keyboard.press("Enter")
    expect(log.locator(".line")).to_have_text(["worker-1green"])
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert Path(download.value.path()).read_text() == "\x1b[32mgreen\x1b[0m\n"

    open_tab(page, "Attempts")
    expect(page.get_by_role("table", name="Attempts")).to_contain_text("OSError: no data")


def test_curves_are_smoothed_scaled_and_zoomed_and_the_address_keeps_it(page, visit, client):
    finished(client, "long", metrics={"loss": [1.0, 100.0] * 5000 + [float("nan")]})
    visit("/runs/long")
    chart = page.get_by_role("figure", name="loss")
    expect(chart).to_have_attribute("data-curves", "1")
    assert drawn(chart, "option.series.at(-1).markLine.data[0].xAxis") == 10_000

    page.get_by_role("switch", name="Log scale").click()
    page.get_by_role("slider", name="Smoothing").press("End")
    expect(page).to_have_url(re.compile("smoothing=0.99"))
    area = chart.locator(".canvas").bounding_box()
    page.mouse.move(area["x"] + area["width"] / 2, area["y"] + 80)
    page.mouse.down()
    page.mouse.move(area["x"] + area["width"] / 2 + 40, area["y"] + 80, steps=4)
    page.mouse.up()
    expect(page).to_have_url(re.compile("min_step=4"))

    page.reload()
    expect(chart).to_have_attribute("data-curves", "1")
    assert drawn(chart, "option.yAxis[0].type") == "log"
    raw, smooth = drawn(chart, "option.series.slice(0, 2).map((each) => each.data)")
    assert [step for step, _ in raw] == list(range(raw[0][0], raw[-1][0] + 1))
    assert 45 < smooth[-1][1] < 55


def test_a_long_log_opens_at_its_end_and_holds_still_while_it_is_read(page, visit, client):
    run = client.create(run_id="wordy")
    client.append_logs(run, "".join(f"line {number}\n" for number in range(1200)))
    visit("/runs/wordy?tab=logs")
    lines = page.locator(".line .words")
    expect(lines.last).to_be_in_viewport()
    expect(lines.first).to_have_text("line 700")

    button(page, "Show more").click()
    expect(lines).to_have_count(1200)
    expect(lines.nth(700)).to_be_in_viewport()
    client.append_logs(run, "the end\n")
    button(page, "Follow ↓").click()
    expect(page.get_by_text("the end")).to_be_in_viewport()


def test_a_run_that_floods_its_log_can_still_be_cancelled(page, visit, client):
    client.create(run_id="flood", command=[sys.executable, "-c", FLOOD])
    visit("/runs/flood")
    expect(page.locator(".line")).to_have_count(500)
    button(page, "Cancel").click()
    button(page, "Cancel run").click()
    expect(page.locator(".badge")).to_have_text("Cancelled")


def test_the_cause_comes_first_when_a_run_fails_or_waits(page, visit, client):
    client.wait(client.create(run_id="broken", command=[sys.executable, "-c", "import absent"]))
    visit("/runs/broken")
    cause = page.get_by_role("region", name="Cause")
    expect(cause.locator(".summary")).to_contain_text("worker-0 exited with code 1")
    expect(cause.locator("pre")).to_contain_text("No module named 'absent'")
    expect(cause.get_by_role("listitem").first).to_contain_text("Install the package")
    assert cause.bounding_box()["y"] < page.get_by_label("Timeline").bounding_box()["y"]

    queue = {"command": "sleep 600", "run_set": "queue", "run_set_parallelism": 1}
    first = client.create(**queue)
    client.create(run_id="second", **queue)
    visit("/runs/second")
    expect(cause).to_contain_text("queue")
    cause.get_by_role("listitem").first.evaluate("(advice) => window.advice = advice")
    expect(cause.locator(".summary")).not_to_have_text(cause.locator(".summary").inner_text())
    assert page.evaluate("advice.isConnected"), "text that is being selected must stay"
    client.cancel(first)
    expect(page.locator(".badge")).to_have_text("Active")
    expect(cause).to_have_count(0)


def test_the_table_is_filtered_sorted_and_paged_and_the_address_keeps_it(page, visit, client):
    for number in range(60):
        phase = "FAILED" if number == 7 else "COMPLETED"
        finished(client, f"r{number}", phase, configs={"n": number}, labels={"team": "vision"})
    visit("/")
    ids = column(page, 2)
    expect(ids).to_have_count(50)
    page.keyboard.press("/")
    page.keyboard.type("configs.user_configs.n < 55\n")
    expect(page.locator(".count")).to_have_text("55")
    button(page, "n").click()
    expect(ids.first).to_have_text("r0")
    button(page, "Next").click()
    expect(ids).to_have_text([f"r{number}" for number in range(50, 55)])
    page.get_by_role("combobox", name="Columns").click()
    page.get_by_role("option", name="labels.team").click()
    expect(column(page, 7).first).to_have_text("vision")

    page.reload()
    expect(ids).to_have_text([f"r{number}" for number in range(50, 55)])
    expect(column(page, 7).first).to_have_text("vision")
    button(page, "Failed").click()
    expect(ids).to_have_text(["r7"])
    page.get_by_label("Filter").fill("lables.team = x")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("lables")


def test_a_list_of_all_projects_names_each_runs_own(page, dashboard, client, project):
    finished(client, f"in-{project}")
    page.goto(f"{dashboard.origin}/?project=-&filter=in-{project}")
    expect(column(page, 3)).to_have_text([project])
    page.get_by_role("link", name=f"in-{project}").click()
    expect(page.locator(".badge")).to_have_text("Completed")


def test_runs_are_picked_by_keyboard_compared_deleted_and_brought_back(page, visit, client):
    for run_id, rate in (("slow", 0.01), ("fast", 0.1)):
        finished(client, run_id, configs={"lr": rate, "same": 1}, metrics={"loss": [1, rate]})
    visit("/")
    expect(column(page, 2)).to_have_count(2)
    page.keyboard.type("jxjx")
    expect(page.get_by_text("2 selected")).to_be_visible()
    button(page, "Delete").click()
    expect(page.get_by_text("No runs yet")).to_be_visible()
    button(page, "Undo").click()

    expect(column(page, 2)).to_have_count(2)
    page.get_by_label("Select all").check()
    button(page, "Compare").click()
    expect(page.locator("th")).to_have_text(["Run", "Phase", "configlr", "metricloss", "Duration"])
    expect(page.get_by_role("figure", name="loss")).to_have_attribute("data-curves", "2")


def test_a_sweep_has_a_leaderboard_parallel_coordinates_and_overlaid_curves(page, visit, client):
    sweep = client.sweeps.launch(
        name="grid",
        command="echo mlrun-metric loss={x} size={y}",
        vary={"x": ["0.5", "nan", "0.25"], "y": [1, 2]},
        snapshot=False,
    )
    visit("/")
    page.get_by_role("link", name="grid", exact=True).first.click()
    client.sweeps.wait(sweep)

    expect(column(page, 1)).to_have_text(["1", "2", "3", "4", "", ""])
    expect(column(page, 4)).to_have_text(["0.25", "0.25", "0.5", "0.5", "NaN", "NaN"])
    expect(page.get_by_text("best: grid-5")).to_be_visible()
    parallel = page.get_by_role("figure", name="Parallel coordinates")
    expect(parallel).to_have_attribute("data-lines", "4")
    assert drawn(parallel, "option.parallelAxis.map((axis) => axis.name)") == ["x", "y", "loss"]
    expect(page.get_by_role("figure", name="size")).to_have_attribute("data-curves", "6")

    page.keyboard.press("j")
    loss = page.get_by_role("figure", name="loss")
    expect(loss).to_have_attribute("data-curves", "6")
    strengths = drawn(loss, "option.series.slice(0, 6).map((each) => each.lineStyle.opacity)")
    assert strengths == [0.2, 0.2, 0.2, 0.2, 1, 0.2]

    button(page, "Highest").click()
    expect(page.get_by_text("best: grid-1")).to_be_visible()
    expect(page).to_have_url(re.compile("maximize=loss"))


def test_a_run_is_suspended_resumed_cancelled_deleted_undeleted_and_rerun(page, visit, client):
    client.create(run_id="job", command="sleep {seconds}", configs={"seconds": 600})
    visit("/runs/job")
    phase = page.locator(".badge")
    expect(phase).to_have_text("Active")
    button(page, "Suspend").press("Enter")
    expect(phase).to_have_text("Suspended")
    expect(button(page, "Resume")).to_be_focused()
    page.keyboard.press("Enter")
    expect(phase).to_have_text("Active")
    button(page, "Cancel").click()
    button(page, "Cancel run").click()
    expect(phase).to_have_text("Cancelled")

    button(page, "Delete").click()
    expect(button(page, "Undo")).to_be_visible()
    assert not list(client.list())
    button(page, "Undo").click()
    button(page, "Rerun").click()
    page.get_by_label("Key").fill("seconds")
    page.get_by_label("Value").fill("0")
    button(page, "Launch").click()
    expect(page.get_by_role("link", name="Rerun of job")).to_be_visible()
    expect(phase).to_have_text("Completed")
    assert [run.configs.user_configs["seconds"] for run in client.list()] == ["0", "600"]


def test_a_label_edit_that_meets_a_newer_etag_shows_it_and_keeps_what_was_typed(
    page, visit, client
):
    run = client.create(run_id="shared", labels={"stage": "dev", "team": "vision"})
    visit("/runs/shared")
    button(page, "Edit labels").click()
    stage = page.get_by_label("Value").first
    stage.fill("prod")
    client.label(run, {"team": "speech"})
    expect(page.get_by_text("team=speech")).to_be_attached()

    button(page, "Save").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("team is now speech")
    expect(stage).to_have_value("prod")
    assert client.get(run).labels == {"stage": "dev", "team": "speech"}

    button(page, "Save anyway").click()
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert client.get(run).labels == {"stage": "prod", "team": "speech"}


def test_a_page_says_that_the_service_is_away_and_catches_up(
    page, visit, client, own_service, tmp_path
):
    script = "echo before; until [ -e $0 ]; do sleep 0.05; done; echo mlrun-metric loss=0.5"
    client.create(run_id="patient", command=["sh", "-c", script, str(tmp_path / "go")])
    visit("/runs/patient")
    lines, banner = page.locator(".line .words"), page.get_by_text("The service is unreachable")
    expect(lines).to_have_text(["before"])
    page.evaluate("window.wasNotReloaded = true")

    own_service.kill()
    try:
        expect(banner).to_be_visible()
        (tmp_path / "go").touch()
    finally:
        own_service.start()

    expect(banner).to_have_count(0)
    expect(page.locator(".badge")).to_have_text("Completed")
    expect(lines).to_have_text(["before", "mlrun-metric loss=0.5"])
    expect(page.get_by_role("figure", name="loss")).to_have_attribute("data-curves", "1")
    assert page.evaluate("window.wasNotReloaded")


def test_a_page_that_is_opened_while_the_service_is_away_fills_in(page, visit, client, own_service):
    finished(client, "early")
    own_service.stop()
    try:
        visit("/")
        expect(page.get_by_text("The service is unreachable")).to_be_visible()
        expect(page.get_by_text("No runs yet")).to_have_count(0)
    finally:
        own_service.start()
    expect(column(page, 2)).to_have_text(["early"])


def test_markup_in_every_field_that_users_write_is_plain_text(page, visit, client, tmp_path):
    def shows(*fields):
        for field in fields:
            expect(page.get_by_text(field + MARKUP).first).to_be_visible()
        expect(page.locator("img, #bold")).to_have_count(0)

    def pair(kind, suffix=""):
        return {f"{kind}-key{MARKUP}": f"{kind}-value{MARKUP}{suffix}"}

    run_set, metric = f"set{MARKUP}</title></script>", f"loss{MARKUP}"
    common = {"run_set": run_set, "display_name": f"title{MARKUP}", "labels": pair("label")}
    configs = {f"{kind}_configs": pair(kind) for kind in ("user", "software", "hardware")}
    tracked = client.create(
        Run(configs=configs, annotations=pair("note"), run_group=f"group{MARKUP}", **common),
        run_id="tracked",
    )
    client.metrics.write(tracked, {metric: [1, 2, float("nan")]})
    client.append_logs(tracked, f"\x1b[31mline{MARKUP}\nunfinished{MARKUP}\r")
    (tmp_path / "file").write_text(MARKUP)
    client.artifacts.upload(tracked, tmp_path / "file", f"file{MARKUP}.html")
    client.modify(
        tracked, lambda run: run.MergeFrom(Run(run_phase=Run.FAILED, error_details=f"why{MARKUP}"))
    )
    finished(client, "other", metrics={metric: [2, 1]}, configs=pair("user", "2"), **common)
    command = [sys.executable, "-c", "import sys; raise OSError(sys.argv[1])", f"word{MARKUP}"]
    client.wait(client.create(run_id="managed", command=command, env={"A": f"env{MARKUP}"}))

    visit("/")
    shows("title", "set", "label-key", "label-value", "user-key", "user-value", "loss")
    page.get_by_role("combobox", name="Columns").click()
    shows("labels.label-key")
    visit(f"/?filter={quote(MARKUP)}")
    expect(page.get_by_label("Filter")).to_have_value(MARKUP)
    expect(page.get_by_role("alert")).to_be_visible()

    visit("/runs/tracked")
    shows("title", "label-value", "why", "loss", "line", "unfinished")
    open_tab(page, "Configs")
    shows(
        *(
            f"{kind}-{part}"
            for kind in ("user", "software", "hardware", "note")
            for part in ("key", "value")
        )
    )
    open_tab(page, "Spec")
    shows("group", "set")
    open_tab(page, "Events")
    shows("loss")
    open_tab(page, "Artifacts")
    with page.expect_download() as download:
        page.get_by_role("link", name=f"file{MARKUP}").click()
    assert Path(download.value.path()).read_text() == MARKUP
    button(page, "Edit labels").click()
    client.label(tracked, {"theirs": MARKUP})
    page.get_by_label("Value").first.fill("mine")
    button(page, "Save").click()
    shows("theirs is now ")

    visit("/runs/managed?tab=spec")
    shows("OSError: word", "A: env")

    visit(f"/compare?run_set={quote(run_set)}&minimize={quote(metric)}")
    shows("set", "title", "user-key", "user-value", "loss")
    expect(page).to_have_title(f"{run_set} · mlrun-service")
    parallel = page.get_by_role("figure", name="Parallel coordinates")
    expect(parallel).to_have_attribute("data-lines", "1")
    # With one value on each axis, the line runs level through their middles.
    top, bottom = drawn(parallel, "[option.parallel[0].top, option.parallel[0].bottom]")
    area = parallel.bounding_box()
    parallel.hover(position={"x": area["width"] / 2, "y": (area["height"] + top - bottom) / 2})
    expect(page.locator(".chart-tip")).to_contain_text(f"user-value{MARKUP}")
    shows()


def test_the_theme_follows_the_system_until_it_is_switched(page, visit, browser):
    page.emulate_media(color_scheme="dark")
    visit("/")
    expect(page.locator("body")).to_have_css("background-color", "rgb(16, 18, 24)")
    button(page, "Switch theme").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")
    browser.clear_cookies(name="mlrun-theme")
