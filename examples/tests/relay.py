"""An unreliable network between a client and the test server."""

import socket
import threading
import time
from contextlib import suppress

from support import WORK, conninfo_at, new_port


class Relay:
    """Passes messages on, and counts or loses them.

    It listens beside the server's socket.  With tcp it listens on a free loopback
    port, for one connection only, since the server asks no password.
    """

    def __init__(self, server, tcp=False):
        self.lose_notifications = False
        self.silent = False  # new connections get no answer
        self.lose_reply_to = None  # cut the next connection to send these bytes
        self.freeze_at = None  # or leave that one open, and silent
        self.bytes_per_second = None  # of replies
        self.sent = bytearray()
        self.connections = 0
        self.notifications = 0
        self.bytes_received = 0
        self.replies = 0
        self._sockets = []
        self._frozen = set()
        self._doomed = set()
        self.port = new_port()
        self.conninfo = conninfo_at(self.port)
        self._target = str(WORK / f".s.PGSQL.{server.port}")
        self._path = WORK / f".s.PGSQL.{self.port}"
        if tcp:
            self._listener = socket.create_server(("127.0.0.1", 0))
            self.port = self._listener.getsockname()[1]
        else:
            path = str(self._path)
            self._listener = socket.create_server(path, family=socket.AF_UNIX)
        threading.Thread(target=self._accept, args=[tcp], daemon=True).start()

    def cut(self):
        for end in list(self._sockets):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def freeze(self):
        """Leave the present connections open, but never answer on them again."""
        self._frozen.update(self._sockets)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._path.unlink(missing_ok=True)
        self.cut()

    def _accept(self, once):
        with self._listener, suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()
                if once:
                    return

    def _serve(self, client):
        with client, socket.socket(socket.AF_UNIX) as server, suppress(OSError):
            server.connect(self._target)
            self._sockets += [client, server]
            self.connections += 1
            if self.silent:
                self._frozen.add(client)
            ends = [client, server]
            sender = threading.Thread(target=self._send, args=ends, daemon=True)
            sender.start()
            try:
                self._receive(client, server.makefile("rb"))
            finally:
                if client in self._doomed or client not in self._frozen:
                    client.shutdown(socket.SHUT_RDWR)
                else:
                    sender.join()

    def _send(self, client, server):
        with suppress(OSError):
            while data := client.recv(65536):
                self.sent += data
                if self.freeze_at and self.freeze_at in data:
                    self._frozen.add(client)
                if self.lose_reply_to and self.lose_reply_to in data:
                    self.lose_reply_to = None
                    self._doomed.add(client)
                    self._frozen.add(client)
                server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)

    def _receive(self, client, server):
        """A server's message is a letter, its length in four bytes, and the rest."""
        while len(header := server.read(5)) == 5:
            message = header + server.read(int.from_bytes(header[1:]) - 4)
            is_notification = message.startswith(b"A")
            lost = is_notification and self.lose_notifications
            self.replies += message.startswith(b"Z")  # before the client acts on it
            if not lost and client not in self._frozen:
                self._deliver(client, message)
            self.bytes_received += len(message)
            self.notifications += is_notification
            if message.startswith(b"Z") and client in self._doomed:
                return

    def _deliver(self, client, message):
        if not self.bytes_per_second:
            return client.sendall(message)
        for at in range(0, len(message), 16384):
            client.sendall(piece := message[at : at + 16384])
            time.sleep(len(piece) / self.bytes_per_second)
