"""An HTTP proxy on loopback that holds every byte back, in each direction, as a long line would.

python benchmarks/delaying_proxy.py PORT SERVER_PORT MILLISECONDS
"""

import asyncio
import sys
import time
from contextlib import closing, suppress

PORT, SERVER_PORT, MILLISECONDS = map(int, sys.argv[1:])


async def pump(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
    underway: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

    async def read() -> None:
        with suppress(OSError):
            while chunk := await source.read(2**16):
                underway.put_nowait((time.monotonic() + MILLISECONDS / 1000, chunk))
        underway.put_nowait((0, b""))

    reading = asyncio.create_task(read())
    with closing(target), suppress(OSError):
        while (arrival := await underway.get())[1]:
            await asyncio.sleep(arrival[0] - time.monotonic())
            target.write(arrival[1])
            await target.drain()
    await reading


async def tunnel(from_site: asyncio.StreamReader, to_site: asyncio.StreamWriter) -> None:
    await from_site.readuntil(b"\r\n\r\n")
    from_server, to_server = await asyncio.open_connection("127.0.0.1", SERVER_PORT)
    to_site.write(b"HTTP/1.1 200 OK\r\n\r\n")
    await asyncio.gather(pump(from_site, to_server), pump(from_server, to_site))


async def main() -> None:
    await (await asyncio.start_server(tunnel, "127.0.0.1", PORT)).serve_forever()


asyncio.run(main())
