import io

from mlrun_api.v1.logs_pb2 import StreamLogsResponse as Message
from mlrun_client.cli.log_printer import LogPrinter


class Terminal(io.StringIO):
    def isatty(self):
        return True


def show(out, *messages, prefix=True):
    LogPrinter(out, prefix=prefix).print_all(messages)
    return out.getvalue()


def bar(text):
    return Message(replica="w-0", attempt=1, text=f"{text}\r", partial=True)


def lines(text, attempt=1):
    return Message(replica="w-0", attempt=attempt, text=text)


def test_a_pipe_gets_only_the_lines(capsys):
    output = show(
        io.StringIO(),
        Message(notice="Waiting for a GPU."),
        bar("10%"),
        lines("100%\n\n\x1b[2Jb\n"),
        Message(replica="w-0", attempt=1, gap="3 lines"),
        lines("again\n", attempt=2),
    )
    assert output == "[w-0] 100%\n[w-0] \n[w-0] \x1b[2Jb\n[w-0] again\n"
    assert capsys.readouterr().err.splitlines() == [
        "Waiting for a GPU.",
        "[w-0] 10%",
        "--- gap in w-0: 3 lines ---",
        "--- attempt 2 ---",
    ]


def test_a_terminal_redraws_an_unfinished_line():
    output = show(Terminal(), bar("10%"), bar("50%"), lines("100%\n"), prefix=False)
    first, second, last = output.split("\r\x1b[J")
    assert ("10%" in first, "50%" in second, last) == (True, True, "100%\n")
    assert "\n" not in first + second


def test_a_terminal_gets_colours_and_no_other_controls():
    text = "\x1b[31mred\x1b[0m\x1b[2J\x1b]52;c;aGk=\x07\x1bc\x9b\tend\n"
    assert show(Terminal(), lines(text), prefix=False) == "\x1b[31mred\x1b[0m\tend\n"
