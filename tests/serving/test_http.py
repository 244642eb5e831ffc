import asyncio

from isolcpuset.serving import http
from isolcpuset.serving.address import Address
from tests.serving.callers import head


def test_an_idle_connection_outlives_one_that_stalls_in_its_second_request(monkeypatch):
    monkeypatch.setattr(http, "REQUEST_SECONDS", 2)

    async def call(reader, writer):
        writer.write(head("/", 2) + b"{}")
        return await reader.readuntil(b'"done"')

    async def scenario():
        app = http.json_application({"/": lambda _: "done"}, most_bytes=9, most_values=9)
        async with http.listening(app, Address("127.0.0.1", 0)) as bound:
            idle, stalled = [await asyncio.open_connection(*bound) for _ in range(2)]
            for link in (idle, stalled):
                await call(*link)
            stalled[1].write(b"POST / HT")
            assert await stalled[0].read() == b""
            assert (await call(*idle)).startswith(b"HTTP/1.1 200")
            for _, writer in (idle, stalled):
                writer.close()

    asyncio.run(asyncio.wait_for(scenario(), 60))
