"""Each call of the SDK, and so each RPC, from one caller on small inputs."""

import collections
import statistics

from benchmarks.harness import client_of, in_ms, running_service, timed
from benchmarks.report import row

ROUNDS = 30


def one_round(client, scratch, number, measure):
    """Each call depends on those before it, so one that did nothing would fail the next."""
    run = measure("create", lambda: client.create(configs={"lr": 0.1}, labels={"round": number}))
    run = measure("get", lambda: client.get(run))
    run.display_name = "renamed"
    measure("update", lambda: client.update(run, ["display_name"]))
    measure("label", lambda: client.label(run, {"team": "vision"}))
    measure("modify", lambda: client.modify(run, lambda each: each.labels.update(seen="1")))
    measure("heartbeat", lambda: client.heartbeat(run))
    assert measure("list", lambda: list(client.list(f"labels.round = {number}")))
    measure("watch, to its first event", lambda: next(iter(client.watch(run))))
    measure("describe_service", client.describe_service)

    measure("append_logs", lambda: client.append_logs(run, "step 1 loss 0.5\n"))
    assert measure("logs", lambda: list(client.logs(run)))
    measure("metrics.write", lambda: client.metrics.write(run, {"loss": 0.5, "lr": 0.1}))
    assert measure("metrics.list", lambda: list(client.metrics.list(run)))
    assert measure("metrics.history", lambda: client.metrics.history(run)["loss"].values)
    measure("metrics.follow, to its first points", lambda: next(iter(client.metrics.follow(run))))
    measure("explain", lambda: client.explain(run))
    measure("monitored_events", lambda: list(client.monitored_events(run)))

    (scratch / "model").write_text(f"weights {number}")
    artifacts = client.artifacts
    measure("artifacts.upload", lambda: artifacts.upload(run, scratch / "model"))
    assert measure("artifacts.list", lambda: list(artifacts.list(run)))
    measure("artifacts.download", lambda: artifacts.download(run, "model", scratch / f"to{number}"))
    assert measure("artifacts.delete", lambda: artifacts.delete(run, "model"))
    measure("artifacts.upload_snapshot", lambda: artifacts.upload_snapshot(scratch / f"to{number}"))

    measure("delete", lambda: client.delete(run, force=True))
    measure("undelete", lambda: client.undelete(run))
    measure("expunge", lambda: client.expunge(run))

    run = measure("create, with a spec", lambda: client.create(command="sleep 60", run_set="set"))
    client.wait(run, until=lambda each: each.run_phase == each.ACTIVE)
    measure("suspend", lambda: client.suspend(run))
    client.wait(run, until=lambda each: each.run_phase == each.SUSPENDED)
    measure("resume", lambda: client.resume(run))
    assert measure("sweeps.cancel", lambda: client.sweeps.cancel("set"))
    client.wait(run)
    again = measure("rerun", lambda: client.rerun(run))
    measure("cancel", lambda: client.cancel(again))
    client.wait(again)
    measure("wait, for a finished run", lambda: client.wait(again))

    measure("tokens.create", lambda: client.tokens.create("ci", {"default": "viewer"}))
    assert measure("tokens.list", lambda: list(client.tokens.list()))
    measure("tokens.revoke", lambda: client.tokens.revoke("ci"))


def main():
    times = collections.defaultdict(list)

    def measure(label, work):
        seconds, result = timed(work)
        times[label].append(seconds)
        return result

    with running_service() as service, client_of(service) as client:
        for number in range(ROUNDS):
            one_round(client, service.data_dir.parent, number, measure)
    for label, seconds in times.items():
        row(label, in_ms(statistics.median(seconds)))


if __name__ == "__main__":
    main()
