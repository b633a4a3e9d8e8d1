from mlrun_client import Client


def pairs(series):
    return list(zip(series.steps.tolist(), series.values.tolist(), strict=True))


def summary_of(run, name):
    each = run.metrics.series[name]
    return each.last, each.min, each.max, each.mean, each.count, each.last_step


def client_of(service):
    return Client(service.address, token=service.token)
