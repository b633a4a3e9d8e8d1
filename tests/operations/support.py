import re
import subprocess
import sys
import urllib.error
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from tests.support.service import clean_environment

MONITORED = ("--metrics-listen", "127.0.0.1:0")
# Notes each launch in the file $0, then counts until that file has a sibling $0.done.
COUNT = """
echo $MLRUN_ATTEMPT >> "$0"; i=0
until [ -e "$0.done" ]; do echo $i; i=$((i+1)); sleep 0.02; done; echo "end $i"
"""


def counting(launches):
    return {"command": ["sh", "-c", COUNT, str(launches)], "stop_grace": {"seconds": 1}}


def assert_whole_count(lines):
    *numbers, last = lines
    assert numbers == [str(number) for number in range(int(last.removeprefix("end ")))]


def command(*arguments, status=0):
    """What `mlrun-service` prints."""
    done = subprocess.run(
        [sys.executable, "-m", "mlrun_service", *map(str, arguments)],
        env=clean_environment(),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout + done.stderr


def fetch(service, path):
    """The HTTP status and body."""
    origin = re.findall(r"(http://\S+)/metrics", service.log_file.read_text())[-1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(origin + path, timeout=60) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


def scrape(service):
    """Samples by their name and then their labels' values, joined with spaces."""
    families = text_string_to_metric_families(fetch(service, "/metrics")[1])
    return {
        " ".join([sample.name, *sample.labels.values()]): sample.value
        for family in families
        for sample in family.samples
    }
