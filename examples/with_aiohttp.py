import asyncio
import sys

import aiohttp


async def fetch(session: aiohttp.ClientSession, url: str) -> None:
    async with session.get(url) as response:
        await response.read()
        print(response.status, url)


async def main() -> None:
    timeout = aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=240)
    async with aiohttp.ClientSession(trust_env=True, timeout=timeout) as session:
        await asyncio.gather(*(fetch(session, url) for url in sys.argv[1:]))


asyncio.run(main())
