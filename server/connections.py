"""Noticing that a client has gone. It needs no heartbeat of its own, so a long exposure can't cost it its hold."""

import zmq
from zmq.utils.monitor import recv_monitor_message

from holoserve.protocol.errors import HoloserveError

MAX_CLIENTS = 64
KEEPALIVE = {"tcp_keepalive": 1, "tcp_keepalive_idle": 2, "tcp_keepalive_intvl": 1, "tcp_keepalive_cnt": 4}


class Connections:
    """A dead process closes its connection at once. TCP's keepalive finds a dead host in about 6 s."""

    def __init__(self, socket: zmq.Socket[bytes]) -> None:
        for name, value in KEEPALIVE.items():
            setattr(socket, name, value)
        self.monitor: zmq.Socket[bytes] = socket.get_monitor_socket(zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED)
        self._clients: dict[int, bytes | None] = {}  # by descriptor; None until it has spoken
        self._departed: list[bytes] = []
        self._admitted: set[bytes] = set()

    def heard(self, client: bytes, descriptor: int) -> None:
        self._catch_up()  # first, since descriptors are used again
        if descriptor not in self._clients:  # its last words
            self._departed.append(client)
        elif (former := self._clients[descriptor]) != client:
            self._departed += [former] if former else []
            self._clients[descriptor] = client

    def admit(self, client: bytes) -> None:
        if client not in self._admitted:
            self._admitted.intersection_update(self._clients.values())
            if len(self._admitted) >= MAX_CLIENTS:
                raise HoloserveError("busy", f"The server has its {MAX_CLIENTS} clients. Close one, and try again.")
            self._admitted.add(client)

    def departed(self) -> list[bytes]:
        self._catch_up()
        departed, self._departed = self._departed, []
        return [client for client in departed if client not in self._clients.values()]

    def _catch_up(self) -> None:
        while self.monitor.poll(0):
            event = recv_monitor_message(self.monitor)
            if client := self._clients.pop(event["value"], None):
                self._departed.append(client)
            if event["event"] == zmq.EVENT_ACCEPTED:
                self._clients[event["value"]] = None
