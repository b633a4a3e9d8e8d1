"""Promise whole-logs, for replies as the kubelet writes them."""

from datetime import UTC, datetime, timedelta, timezone

from hypothesis import given, settings
from hypothesis import strategies as st

from mlrun_service.backends.kubernetes.log_parser import LogParser, Position

START = 1_800_000_000 * 10**9
SECOND = 10**9


def mark(text):
    return f"\x1b_token:{text}\x1b\\\n".encode()


def reply(lines, since=0, zone=UTC):
    """`lines` are (nanoseconds after START, text)."""

    def stamp(time_ns):
        text = datetime.fromtimestamp(time_ns // SECOND, zone).isoformat().replace("+00:00", "Z")
        return f"{text[:19]}.{time_ns % SECOND:09}{text[19:]} ".encode()

    kept = ((START + at, text) for at, text in lines if START + at >= since // SECOND * SECOND)
    return b"".join(stamp(at) + text for at, text in kept)


def parse(data, position=None):
    parser = LogParser("token", position or Position("pod"))
    return parser.feed(data) + parser.finish()


def shown(reads):
    return [each for read in reads for each in ("GAP" if read.gap else None, read.data) if each]


@settings(max_examples=150)
@given(
    printed=st.lists(
        st.tuples(
            st.sampled_from([0, 0, 1, SECOND // 3, 5 * SECOND]),
            st.sampled_from([b"", b"a b", b"\xff\r\0", b"x" * 300, b"\x1b_other:1:end\x1b\\"]),
            st.booleans(),
        ),
        max_size=12,
    ),
    cuts=st.lists(st.integers(0, 900), max_size=6),
    chunk=st.integers(1, 200),
    zone=st.sampled_from([UTC, timezone(timedelta(hours=-5, minutes=-30))]),
)
def test_any_chunks_and_any_drops_give_each_byte_once(printed, cuts, chunk, zone):
    lines, expected, at, marks = [(0, mark(0))], b"", 0, 0
    for delay, text, unfinished in printed:
        at, marks = at + delay, marks + unfinished
        lines.append((at, text + (mark(marks) if unfinished else b"\n")))
        expected += text + (b"" if unfinished else b"\n")
    lines.append((at, mark(f"{marks}:end")))

    reads, position = [], Position("pod")
    for cut in [*cuts, None]:
        data = reply(lines, position.time_ns, zone)[:cut]
        parser = LogParser("token", position)
        for start in range(0, len(data), chunk):
            reads += parser.feed(data[start : start + chunk])
        position = Position.parse(reads[-1].position) if reads else position
        if position.complete:
            break

    assert b"".join(each.data for each in reads) == expected
    assert position.complete
    assert not any(each.gap for each in reads)


def test_a_long_line_comes_in_stretches_and_resumes_within_itself():
    line = bytes(range(32, 127)) * 10_000 + b"\n"
    data = reply([(0, mark(0)), (1, line)])

    first, *rest = parse(data)

    assert max(len(each.data) for each in rest) <= 256 * 1024
    assert first.data + b"".join(shown(parse(data, Position.parse(first.position)))) == line


def test_a_stretch_spans_at_most_100_ms():
    reads = parse(reply([(0, mark(0)), *((n * SECOND // 25, b"x\n") for n in range(1, 6))]))

    assert [(each.time_ns - START, each.data) for each in reads] == [
        (SECOND // 25, b"x\nx\n"),
        (3 * SECOND // 25, b"x\nx\n"),
        (SECOND // 5, b"x\n"),
    ]


def test_a_log_without_its_beginning_or_our_place_begins_with_a_gap():
    [before] = parse(reply([(0, mark(0)), (1, b"read\n")]))
    later = reply([(9 * SECOND, b"later\n"), (10 * SECOND, mark(40))])

    assert shown(parse(later)) == ["GAP", b"later\n"]
    assert shown(parse(later, Position.parse(before.position))) == ["GAP", b"later\n"]


def test_a_file_that_the_kubelet_skipped_leaves_a_gap_at_the_jump_in_time():
    def read_with(number):
        parser = LogParser("token", Position("pod"))
        first = parser.feed(reply([(0, mark(0)), (1, b"old\n"), (20 * SECOND, b"new\n")]))
        return shown(first + parser.feed(reply([(20 * SECOND + 5, mark(number))])))

    assert read_with(1) == [b"old\n", b"new\n"]
    assert read_with(30) == [b"old\n", "GAP", b"new\n"]


def test_the_kubelets_own_errors_are_not_taken_for_output():
    parser = LogParser("token", Position("pod"))

    reads = parser.feed(reply([(0, mark(0)), (1, b"out\n")]) + b"failed to create a watcher")

    assert shown(reads + parser.finish()) == [b"out\n"]
    assert parser.complaint == "failed to create a watcher"
