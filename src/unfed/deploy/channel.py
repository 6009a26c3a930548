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
from typing import Any

from nvflare.fuel.f3.cellnet.defs import MessageHeaderKey, MessagePropKey, MessageType
from nvflare.fuel.f3.message import Message

Fields = dict[str, Any]

SERVER = "server"
CHUNK_BYTES = 2**17
"""A sign of life waits behind no more than this, even on a slow line."""
BEAT_SECONDS = 1.0
QUIET_SECONDS = 3.5
"""After this long without a message, each end shows the other as not connected."""

_NAME = "unfed"
_FOR_NVFLARE = (MessageType.REPLY, MessageType.RETURN)


class Channel:
    def __init__(
        self,
        cell: Any,
        receive: Callable[[str, str, Fields, bytes], None],
        disconnected: Callable[[str], None],
        admits: Callable[[str], bool] = lambda peer: True,
    ) -> None:
        """`receive` gets the name in the peer's certificate, the topic, the fields and the bytes."""
        self._cell, self._receive, self._admits = cell.core_cell, receive, admits
        self._cell.add_incoming_filter("*", "*", self._screen)
        self._cell.register_request_cb(_NAME, "*", self._unwrap)
        self._cell.set_cell_disconnected_cb(lambda peer: disconnected(peer.get_fqcn()))

    def shut_out_jobs(self) -> None:
        """Accept nothing on the loopback port for the processes of jobs, which has no TLS. The cell must be up."""
        self._cell.communicator.remove_connector(self._cell.int_listener.handle)

    def send(self, peer: str, topic: str, fields: Fields, content: bytes = b"") -> bool:
        """Whether there was a connection to send it on."""
        if not self._cell.is_cell_connected(peer):
            return False
        message = Message({_NAME: fields}, content or None)
        return not self._cell.fire_and_forget(_NAME, topic, peer, message, optional=True)[peer]

    def _screen(self, message: Any) -> Any:
        """NVFlare drops a message for which this returns one.

        Nothing is passed on from one site to another. And a site takes no request of NVFlare's own, such as
        to run a job or a shell command: it only hears the replies to its login and its heartbeats.
        """
        peer, own = message.get_prop(MessagePropKey.COMMON_NAME), self._cell.get_fqcn()
        expected = (
            own == SERVER
            or message.get_header(MessageHeaderKey.CHANNEL) == _NAME
            or message.get_header(MessageHeaderKey.MSG_TYPE) in _FOR_NVFLARE
        )
        ours = message.get_header(MessageHeaderKey.DESTINATION) == own
        return None if peer and self._admits(peer) and ours and expected else Message()

    def _unwrap(self, message: Any) -> None:
        # A header's origin is the sender's own claim. The common name is what TLS has checked.
        peer, topic = message.get_prop(MessagePropKey.COMMON_NAME), message.get_header(MessageHeaderKey.TOPIC)
        self._receive(peer, topic, message.get_header(_NAME), message.payload or b"")
