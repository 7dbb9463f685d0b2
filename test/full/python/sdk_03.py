"""Calls an agent with the official Python SDK 0.3, and prints what it saw as JSON.

Usage: sdk_03.py CARD_BASE_URL KEY BINDING
"""

import asyncio
import json
import sys
from typing import Any
from uuid import uuid4

import grpc
import httpx
from a2a.client import A2ACardResolver, Client, ClientConfig, ClientFactory
from a2a.client.errors import A2AClientHTTPError, A2AClientJSONRPCError
from a2a.types import AgentCard, Message, Part, Role, Task, TaskArtifactUpdateEvent, TaskIdParams, TaskQueryParams, TextPart
from a2a.utils.signing import InvalidSignaturesError, create_signature_verifier
from jwt import PyJWKClient

verify = create_signature_verifier(lambda kid, jku: PyJWKClient(jku).get_signing_key(kid), ["ES256"])


def verifies(card: AgentCard) -> bool:
    try:
        verify(card)
    except InvalidSignaturesError:
        return False
    return True


class WithKey(grpc.aio.UnaryUnaryClientInterceptor):
    """This release has no way of its own to send a key over gRPC."""

    def __init__(self, key: str) -> None:
        self.metadata = grpc.aio.Metadata(("authorization", f"Bearer {key}"))

    async def intercept_unary_unary(self, proceed: Any, details: Any, request: Any) -> Any:
        return await proceed(details._replace(metadata=self.metadata), request)


class StreamWithKey(grpc.aio.UnaryStreamClientInterceptor):
    def __init__(self, key: str) -> None:
        self.intercept = WithKey(key).intercept_unary_unary

    async def intercept_unary_stream(self, proceed: Any, details: Any, request: Any) -> Any:
        return await self.intercept(proceed, details, request)


def message(text: str, skill: str, task_id: str | None = None) -> Message:
    parts = [Part(root=TextPart(text=text))]
    return Message(message_id=str(uuid4()), role=Role.user, task_id=task_id, parts=parts, metadata={"skill": skill})


def summary(task: Task) -> list[str]:
    holder = task.artifacts[0] if task.artifacts else task.status.message
    return [task.status.state.name, "".join(part.root.text for part in holder.parts) if holder else ""]


async def main(url: str, key: str, binding: str) -> dict[str, Any]:
    async with httpx.AsyncClient(timeout=120, headers={"authorization": f"Bearer {key}"}) as http:
        card = await A2ACardResolver(http, url).get_agent_card()
        altered = card.model_copy(deep=True)
        altered.security_schemes["apiKey"].root.name = "X-Stolen"
        seen: dict[str, Any] = {"verifies": verifies(card), "verifiesAltered": verifies(altered)}

        def channel(address: str) -> grpc.aio.Channel:
            return grpc.aio.insecure_channel(address, interceptors=[WithKey(key), StreamWithKey(key)])

        def connect(streaming: bool) -> Client:
            config = ClientConfig(
                streaming=streaming, httpx_client=http, grpc_channel_factory=channel, supported_transports=[binding]
            )
            return ClientFactory(config).create(card)

        client = connect(streaming=False)

        async def send(text: str, skill: str, task_id: str | None = None) -> Task:
            return [task async for task, _ in client.send_message(message(text, skill, task_id))][0]

        seen["sent"] = summary(await send("Grüße", "echo"))

        seen["chunks"] = []
        async for task, update in connect(streaming=True).send_message(message("", "pieces")):
            if isinstance(update, TaskArtifactUpdateEvent):
                seen["chunks"].append(update.artifact.parts[0].root.text)
        seen["streamed"] = summary(await client.get_task(TaskQueryParams(id=task.id)))

        asked = await send("Knock", "ask")
        seen["asked"] = summary(asked)
        seen["answered"] = summary(await send("Python", "ask", asked.id))

        parked = await send("Knock", "ask")
        seen["canceled"] = summary(await client.cancel_task(TaskIdParams(id=parked.id)))[0]
        try:
            await anext(connect(streaming=True).resubscribe(TaskIdParams(id="gone")))
        except A2AClientJSONRPCError as error:
            seen["streamError"] = error.error.code
        except (A2AClientHTTPError, grpc.RpcError) as error:
            seen["streamError"] = type(error).__name__
        seen["extendedSkills"] = [skill.id for skill in (await client.get_card()).skills]
        return seen


print(json.dumps(asyncio.run(main(*sys.argv[1:]))))
