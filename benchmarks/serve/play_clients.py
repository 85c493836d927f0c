"""`python -m benchmarks.serve.play_clients URL SEATS SECONDS` simulates people who play, and prints JSON.

Each presses a random key about eight times a second, and decodes every frame. This imports no torch.
"""

import asyncio
import io
import json
import random
import sys
import time
import urllib.parse
from typing import Any

from PIL import Image
from websockets.asyncio.client import ClientConnection, connect

from infra import services


async def _person(url: str, seat: dict[str, Any], seconds: float) -> dict[str, Any]:
    address = f"{url.replace('http', 'ws', 1)}/api/play/socket?{urllib.parse.urlencode({'seat': seat['name']})}"
    pressed: dict[int, float] = {}
    delays, tick_ms, arrivals, generated = [], [], [], False
    async with connect(address, proxy=None, compression=None) as socket:
        pressing = asyncio.create_task(_press(socket, len(seat["buttons"]), random.Random(seat["name"]), pressed))
        async for message in socket:
            if isinstance(message, str):
                generated = json.loads(message)["picture"] == "generated"
                continue
            end = 4 + int.from_bytes(message[:4])
            header = json.loads(message[4:end])
            if generated:
                Image.open(io.BytesIO(message[end:])).load()
            arrivals.append(time.perf_counter())
            tick_ms.append(header["tick_ms"])
            delays += [arrivals[-1] - pressed.pop(press) for press in list(pressed) if press <= header["serial"]]
            if arrivals[-1] - arrivals[0] >= seconds and len(arrivals) > 1:
                break
            await socket.send(json.dumps({"type": "received"}))
        pressing.cancel()
    rate = (len(arrivals) - 1) / (arrivals[-1] - arrivals[0])
    return {"frames_per_s": rate, "delays": delays, "tick_ms": tick_ms, "generated": generated}


async def _press(socket: ClientConnection, buttons: int, chance: random.Random, pressed: dict[int, float]) -> None:
    for serial in range(1, sys.maxsize):
        pressed[serial] = time.perf_counter()
        held = [chance.randrange(buttons)] if buttons else []
        await socket.send(json.dumps({"type": "input", "held": held, "serial": serial}))
        await asyncio.sleep(chance.uniform(0.05, 0.2))


async def _everyone(url: str, count: int, seconds: float) -> list[dict[str, Any]]:
    seats = json.loads(services.fetch(f"{url}/api/play"))["seats"][:count]
    return await asyncio.gather(*(_person(url, seat, seconds) for seat in seats))


if __name__ == "__main__":
    print(json.dumps(asyncio.run(_everyone(sys.argv[1], int(sys.argv[2]), float(sys.argv[3])))))
