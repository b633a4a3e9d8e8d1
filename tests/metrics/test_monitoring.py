def test_a_local_run_is_monitored_without_a_trace_in_its_log(client):
    run = client.create(spec={"command": ["sleep", "600"], "roles": {"worker": {"replicas": 2}}})
    run = client.wait(run, until=lambda now: now.start_time.seconds, timeout=90)

    ranks = set()
    for sample in client.metrics.follow(run, "memory_bytes", all_ranks=True, timeout=90):
        ranks.add(sample.rank)
        if len(ranks) == 2:
            break
    assert client.get(run).etag == run.etag

    [tool] = client.wait(client.cancel(run)).tools
    assert tool.smon.monitoring_summary.startswith("Each of 2 replicas: CPU ")
    assert client.metrics.history(run, "host_memory_utilization")[0].values.min() > 0
    assert not [message.text for message in client.logs(run)]
