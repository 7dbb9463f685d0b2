"""What the agents of both releases of the official Python SDK do, and how they are served."""

import asyncio
import json
import socket
from collections.abc import Callable
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

ABOUT = {
    "name": "Pythonic",
    "description": "Made with the official Python SDK",
    "version": "1.0.0",
    "provider": {"organization": "Tests", "url": "https://tests.example"},
    "capabilities": {"streaming": True},
    "defaultInputModes": ["text/plain", "application/json"],
    "defaultOutputModes": ["text/plain"],
    "skills": [{"id": "echo", "name": "Echo", "description": "Says it back", "tags": ["test"]}],
}

seen: dict[str, list[str]] = {"runs": [], "canceled": []}
released = asyncio.Event()


async def work(text: str, updater: Any, part: Callable[[str], Any]) -> None:
    """`hold` writes "one ", waits for /release and writes the rest; `ask` asks; anything else is echoed."""
    seen["runs"].append(text)
    await updater.start_work()
    if text == "ask":
        await updater.requires_input(updater.new_agent_message([part("Which year?")]))
        return
    first, *rest = ["one ", "two ", "three"] if text == "hold" else ["You said: ", text]
    await updater.add_artifact([part(first)], artifact_id="answer")
    if text == "hold":
        await released.wait()
    for chunk in rest:
        await updater.add_artifact([part(chunk)], artifact_id="answer", append=True)
    await updater.complete()


async def release(_request: Any) -> JSONResponse:
    released.set()
    return JSONResponse({})


async def report(_request: Any) -> JSONResponse:
    return JSONResponse(seen)


def serve(routes_for: Callable[[str], list[Route]]) -> None:
    """Prints its URL as JSON once connections are taken."""
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    app = Starlette(routes=[*routes_for(url), Route("/release", release), Route("/seen", report)])
    print(json.dumps({"url": url}), flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run(sockets=[listener])
