"""Pages among 100,000 runs, by filters and orders of every shape."""

import psutil

from benchmarks import runs
from benchmarks.harness import (
    SCALE,
    client_of,
    in_ms,
    longest_wait,
    median_ms,
    running_service,
    timed,
)
from benchmarks.report import row

RUNS = int(runs.RUNS * SCALE)
CONFIG = "configs.user_configs"
BY_RATE = f"{CONFIG}.lr desc"
# Each has a filter, and what that means for a run's labels and configs.
FILTERS = {
    "all": ("", lambda _: True),
    "a half": (f"{CONFIG}.optimizer = sgd", lambda run: run["optimizer"] == "sgd"),
    "a tenth": ("labels.team = team3", lambda run: run["team"] == "team3"),
    "a thousandth": ("labels.owner = user7", lambda run: run["owner"] == "user7"),
    "none": ("labels.owner = nobody", None),
    "OR": (
        "labels.owner = user7 OR labels.owner = user8",
        lambda run: run["owner"] in ("user7", "user8"),
    ),
    "OR of two keys": (
        f"labels.owner = user7 OR {CONFIG}.param_0 = 7",
        lambda run: run["owner"] == "user7" or run["param_0"] == "7",
    ),
    "NOT": ("NOT labels.team = team3", lambda run: run["team"] != "team3"),
    "NOT, matching none": ("NOT labels.stage = dev", None),
    "AND, broad term first": (
        f"labels.stage = dev AND {CONFIG}.dropout < 0.5 AND labels.owner = user7",
        lambda run: run["owner"] == "user7" and float(run["dropout"]) < 0.5,
    ),
}
AIMED_AT = ("a half", "a tenth", "a thousandth")


def time_filter(client, label, text, holds):
    times = []
    for order in ("", BY_RATE):

        def page(order=order):
            return client.list_page(text, order_by=order, page_size=100).machine_learning_runs

        found = [{**run.labels, **run.configs.user_configs} for run in page()]
        assert (found and all(map(holds, found))) if holds else not found
        rates = [float(each["lr"]) for each in found]
        assert not order or rates == sorted(rates, reverse=True)
        times.append(median_ms(page))
    aim = "20 ms" if label in AIMED_AT and SCALE == 1 else ""
    row(f"  {label}", f"{times[0]} newest first, {times[1]} by a config", aim)


def time_deep_page(client, order):
    token, size = "", min(100, RUNS // 1000)
    for _ in range(1000):
        seconds, page = timed(
            lambda token=token: client.list_page(order_by=order, page_size=size, page_token=token)
        )
        token = page.next_page_token
    assert len(page.machine_learning_runs) == size
    row(f"the thousandth page, {'by a config' if order else 'newest first'}", in_ms(seconds))


def main():
    with running_service() as service, client_of(service) as client:
        runs.fill(service, RUNS)
        row(f"A page of 100 among {len(runs.names):,} runs, matching:", "")
        with longest_wait(client):
            for label, (text, holds) in FILTERS.items():
                time_filter(client, label, text, holds)
        for order in ("update_time desc", "display_name"):
            row(f"all, by {order}", median_ms(lambda by=order: client.list_page(order_by=by)))
        row("a page of 1,000", median_ms(lambda: client.list_page(page_size=1000)))
        assert client.list_page(count_total=True).total_size == len(runs.names)
        row("a page with the count of all", median_ms(lambda: client.list_page(count_total=True)))
        for order in ("", BY_RATE):
            time_deep_page(client, order)
        service.stop()
        row("restart", in_ms(timed(service.start)[0]))
        memory = psutil.Process(service.process.pid).memory_info()
        # Less the database's mapped pages, which are the kernel's cache.
        row("memory then", f"{(memory.rss - getattr(memory, 'shared', 0)) / 2**20:.0f} MiB")


if __name__ == "__main__":
    main()
