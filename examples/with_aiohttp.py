import asyncio
import sys

import aiohttp


async def fetch(session: aiohttp.ClientSession, url: str) -> None:
    async with session.get(url) as response:
        await response.read()
        print(response.status, url)


async def main() -> None:
    async with aiohttp.ClientSession(headers={"User-Agent": "TideBot/1.0"}) as session:
        await asyncio.gather(*(fetch(session, url) for url in sys.argv[1:]))


asyncio.run(main())
