"""unfed's channel on the one connection between NVFlare's server and a client.

It needs no job, so nothing has to start before a command, and a site that comes back is there at once.
Every message goes one way, with a few fields and some bytes:

    beat     site, each second  its `Report`, and the commands for which it keeps a worker
    beat     server, in answer  which of those are over; also sent as soon as a command ends
    put      server             a chunk of a large task
    run      server             a small task, or the word to begin a large one
    get      server             asks for a chunk of a large reply
    answer   site               to each put, run and get
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from nvflare.fuel.f3.cellnet.core_cell import CoreCell
from nvflare.fuel.f3.cellnet.defs import (
    CellChannel,
    CellChannelTopic,
    Encoding,
    MessageHeaderKey,
    MessagePropKey,
    MessageType,
)
from nvflare.fuel.f3.message import Message

type Fields = dict[str, Any]

SERVER = "server"
CHUNK_BYTES = 2**17
"""A sign of life waits behind no more than this, even on a slow line."""
BEAT_SECONDS = 1.0
QUIET_SECONDS = 3.5
"""After this long without a message, each end shows the other as not connected."""

_NAME = "unfed"
_LOGIN = (CellChannelTopic.Challenge, CellChannelTopic.Register, CellChannelTopic.HEART_BEAT)
_screened: set[str] = set()
"""The names of the cells that have their `Channel`."""


@cache
def start_cells_closed() -> None:
    """Have NVFlare's cell drop every message until it has its `Channel`, and open no port for jobs.

    A cell connects, and would obey its peer, before a component is told of it. No event comes sooner, so this
    wraps the cell's start. Call it when the component is built.
    """
    start = CoreCell.start

    def start_closed(cell: Any) -> None:
        cell.create_internal_listener = False  # a loopback port without TLS, for the processes of jobs
        cell.add_incoming_filter("*", "*", lambda _: None if cell.get_fqcn() in _screened else Message())
        start(cell)

    CoreCell.start = start_closed


class Channel:
    def __init__(
        self,
        cell: Any,
        receive: Callable[[str, str, Fields, bytes], None],
        disconnected: Callable[[str], None],
        admits: Callable[[str], bool],
    ) -> None:
        """`admits` gets the name in the peer's certificate. `receive` gets that, the topic, fields and bytes."""
        self._cell, self._receive, self._admits = cell.core_cell, receive, admits
        self._cell.add_incoming_filter("*", "*", self._screen)
        self._cell.register_request_cb(_NAME, "*", self._unwrap)
        self._cell.set_cell_disconnected_cb(lambda peer: disconnected(peer.get_fqcn()))
        _screened.add(self._cell.get_fqcn())

    def send(self, peer: str, topic: str, fields: Fields, content: bytes = b"") -> bool:
        """Whether there was a connection to send it on."""
        if not self._cell.is_cell_connected(peer):
            return False
        message = Message({_NAME: fields}, content or None)
        return not self._cell.fire_and_forget(_NAME, topic, peer, message, optional=True)[peer]

    def _screen(self, message: Any) -> Any:
        """NVFlare drops a message for which this returns one."""
        peer = message.get_prop(MessagePropKey.COMMON_NAME)
        passes = peer and self._admits(peer) and self._is_direct(message, peer) and self._is_needed(message)
        return None if passes else Message()

    def _is_direct(self, message: Any, peer: str) -> bool:
        """NVFlare would pass on a message for another cell, and connect to any address that a relayed one names."""
        own = self._cell.get_fqcn()
        sender = peer if own == SERVER else SERVER
        keys = MessageHeaderKey.ORIGIN, MessageHeaderKey.FROM_CELL, MessageHeaderKey.DESTINATION
        return [*map(message.get_header, keys)] == [sender, sender, own]

    def _is_needed(self, message: Any) -> bool:
        """Of NVFlare's own protocol, only a site's login and heartbeat are. The rest runs jobs and stops cells."""
        channel, kind = map(message.get_header, (MessageHeaderKey.CHANNEL, MessageHeaderKey.MSG_TYPE))
        if (
            channel == _NAME
        ):  # NVFlare would build objects from any other encoding, before the ticket is checked
            encoding = message.get_header(MessageHeaderKey.PAYLOAD_ENCODING)
            return kind == MessageType.REQ and encoding in (Encoding.BYTES, Encoding.NONE)
        expected = MessageType.REQ if self._cell.get_fqcn() == SERVER else MessageType.REPLY
        topic = message.get_header(MessageHeaderKey.TOPIC)
        return (channel, kind) == (CellChannel.SERVER_MAIN, expected) and topic in _LOGIN

    def _unwrap(self, message: Any) -> None:
        # A header's origin is the sender's own claim. The common name is what TLS has checked.
        peer, topic = message.get_prop(MessagePropKey.COMMON_NAME), message.get_header(MessageHeaderKey.TOPIC)
        self._receive(peer, topic, message.get_header(_NAME), message.payload or b"")
