"""A TCP relay to a real service, which can lose replies and cut connections."""

import contextlib
import socket
import threading

from tests.support.waiting import wait_for


class Relay:
    def __init__(self, target):
        host, _, port = target.rpartition(":")
        self._target = (host, int(port))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self._losing = False
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def lose_replies_until(self, condition):
        """Drop what the service sends, and cut every connection once `condition()` holds."""
        self._losing = True

        def cut_when_due():
            try:
                wait_for(condition)
            finally:
                self.cut()

        threading.Thread(target=cut_when_due, daemon=True).start()

    def cut(self):
        sockets, self._sockets = self._sockets, []
        for each in sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self._losing = False

    def close(self):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                far = socket.create_connection(self._target)
                self._sockets += [near, far]
                for ends in ((near, far, False), (far, near, True)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink, is_reply):
        with source, contextlib.suppress(OSError):
            while data := source.recv(65536):
                if not (is_reply and self._losing):
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)
