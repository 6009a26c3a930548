"""The server's link and a site's agent, joined by function calls. A thread stands in for the site's worker."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

pytest.importorskip("nvflare")

from nvflare.fuel.f3.cellnet.core_cell import CoreCell
from nvflare.fuel.f3.cellnet.defs import MessageHeaderKey, MessagePropKey, MessageType
from nvflare.fuel.f3.message import Message

from unfed.deploy import sockets
from unfed.deploy.agent import Agent
from unfed.deploy.channel import CHUNK_BYTES, Channel, start_cells_closed
from unfed.deploy.link import FaultError, Link
from unfed.deploy.station import Station


class Line:
    """Like NVFlare, it hands each message to a thread of its own, so they can overtake each other."""

    def __init__(self, folder, work=lambda task: task[::-1], alter=lambda fields: fields):
        self.folder, self.work, self.tasks, self.pool = folder, work, [], ThreadPoolExecutor(8)
        self.agent = agent = Agent()
        agent._station, agent._parent = Station(folder), SimpleNamespace(tell=lambda event: None)
        agent._channel = SimpleNamespace(
            send=lambda peer, topic, fields, content: self.link.answered(alter(fields), content)
        )
        self.link = Link(agent._ticket, lambda *message: self.pool.submit(agent._receive, "server", *message))
        self.listener = sockets.listen(agent._station.socket)
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        with suppress(OSError):
            while True:
                with self.listener.accept()[0] as connection, suppress(ConnectionError):
                    while True:
                        self.tasks.append(task := bytes(sockets.receive(connection)))
                        sockets.send(connection, self.work(task))

    def carry(self, task, limit=2**30, timeout=30):
        (self.folder / "task").write_bytes(task)
        reply = self.folder / f"reply-{len(self.tasks)}"
        self.worker = self.link.carry("command", self.folder / "task", reply, limit, timeout)
        return reply.read_bytes()

    def close(self):
        self.agent._end("command")
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
        self.pool.shutdown()


@given(st.sampled_from([0, 1, 2, 70]), st.integers(-1, 1))
def test_a_task_and_its_reply_arrive_whole_whatever_their_size(tmp_path_factory, chunks, more):
    task = np.random.default_rng(chunks).bytes(max(1, chunks * CHUNK_BYTES + more))
    folder = tmp_path_factory.mktemp("link") / ("longer than the address of a socket " * 4)
    folder.mkdir()
    with closing(Line(folder)) as line:
        assert line.carry(task) == task[::-1]


@pytest.mark.parametrize("size", [1000, 3 * CHUNK_BYTES])
def test_a_reply_over_the_size_limit_is_dropped_whatever_size_it_gives(tmp_path, size):
    with closing(Line(tmp_path)) as line, pytest.raises(FaultError, match="too large"):
        line.carry(bytes(size), limit=size - 1)
    assert not [*tmp_path.glob("reply*")]
    understating = Line(tmp_path, alter=lambda fields: fields | {"size": size - 1})
    with closing(understating), pytest.raises(FaultError, match="not of the size"):
        understating.carry(bytes(size), limit=size - 1)


def test_a_task_without_the_sites_ticket_never_reaches_its_worker(tmp_path):
    with closing(Line(tmp_path)) as line:
        line.link.ticket = "another"
        with pytest.raises(FaultError):
            line.carry(b"task", timeout=0.2)
    assert line.tasks == []


def test_a_slow_site_is_overdue_until_it_has_finished(tmp_path):
    go = threading.Event()
    with closing(Line(tmp_path, work=lambda task: go.wait() and task)) as line:
        with pytest.raises(FaultError, match=r"deployment\.timeout"):
            line.carry(b"first", timeout=0.1)
        assert line.link.overdue
        go.set()
        assert line.carry(b"second") == b"second" and not line.link.overdue


def test_a_task_fails_as_soon_as_its_connection_or_its_worker_is_gone(tmp_path):
    def die_once(task):
        if task == b"fatal":
            raise ConnectionError
        if task == b"cut":
            line.link.close()
        return task

    with closing(Line(tmp_path, work=die_once)) as line:
        line.carry(b"first")
        first = line.worker
        with pytest.raises(FaultError, match="process ended"):
            line.carry(b"fatal")
        assert line.carry(b"again") == b"again" and line.worker != first
        with pytest.raises(FaultError, match="connection was lost"):
            line.carry(b"cut")


def cell_and_its_filters(name):
    filters = []
    cell = SimpleNamespace(
        add_incoming_filter=lambda channel, topic, screen: filters.append(screen),
        register_request_cb=lambda *_: None,
        set_cell_disconnected_cb=lambda _: None,
        get_fqcn=lambda: name,
    )
    return cell, filters


def test_a_cell_drops_every_message_from_its_start_until_it_has_its_channel(monkeypatch):
    (cell, filters), dropped = cell_and_its_filters("starting"), []
    monkeypatch.setattr(CoreCell, "start", lambda _: dropped.extend(drop(Message()) for drop in filters))
    start_cells_closed.__wrapped__()
    CoreCell.start(cell)
    assert any(dropped)
    Channel(SimpleNamespace(core_cell=cell), None, None, None)
    assert filters[0](Message()) is None


KEYS = MessageHeaderKey
LOGIN = {KEYS.CHANNEL: "task", KEYS.TOPIC: "register", KEYS.PAYLOAD_ENCODING: "fobs"}
REPLY = {KEYS.MSG_TYPE: MessageType.REPLY}


@pytest.mark.parametrize(
    ("own", "peer", "headers", "passes"),
    [
        ("server", "a", {}, True),
        ("server", "a", LOGIN, True),
        ("server", "a", {KEYS.DESTINATION: "b"}, False),
        ("server", "a", {KEYS.ORIGIN: "b", KEYS.FROM_CELL: "b"}, False),
        ("server", "a", {KEYS.CHANNEL: "_net_manager", KEYS.TOPIC: "stop"}, False),
        ("server", "a", LOGIN | {KEYS.TOPIC: "report_job_failure"}, False),
        ("server", "a", LOGIN | REPLY, False),
        ("server", "removed", LOGIN, False),
        ("server", None, {}, False),
        ("a", "host", {}, True),
        ("a", "host", LOGIN | REPLY, True),
        ("a", "host", LOGIN, False),
        ("a", "host", {KEYS.CHANNEL: "admin"}, False),
        ("a", "host", {KEYS.CHANNEL: "admin"} | REPLY, False),
        ("a", "host", {KEYS.PAYLOAD_ENCODING: "fobs"}, False),
        ("a", "host", {KEYS.ORIGIN: "b", KEYS.CONN_URL: "tcp://elsewhere.invalid:1"}, False),
        ("a", "b", {}, False),
        ("a", None, {}, False),
    ],
)
def test_only_expected_messages_of_certified_peers_pass(own, peer, headers, passes):
    cell, screens = cell_and_its_filters(own)
    admitted, sender = (("a", "b"), peer) if own == "server" else (("host",), "server")
    Channel(SimpleNamespace(core_cell=cell), None, None, lambda name: name in admitted)
    route = {KEYS.ORIGIN: sender, KEYS.FROM_CELL: sender, KEYS.DESTINATION: own}
    task = {KEYS.CHANNEL: "unfed", KEYS.MSG_TYPE: MessageType.REQ, KEYS.PAYLOAD_ENCODING: "bytes"}
    message = Message(route | task | headers)
    message.set_prop(MessagePropKey.COMMON_NAME, peer)
    assert (not screens[0](message)) == passes
