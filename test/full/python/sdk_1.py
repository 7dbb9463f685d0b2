"""Calls an agent with the official Python SDK 1.x, and prints what it saw as JSON.

Usage: sdk_1.py CARD_BASE_URL KEY VERSION BINDING
"""

import asyncio
import json
import sys
from typing import Any
from uuid import uuid4

import grpc
import httpx
from a2a.client import A2ACardResolver, Client, ClientCallContext, ClientConfig, ClientFactory
from a2a.types import AgentCard, CancelTaskRequest, GetTaskRequest, SendMessageRequest, Task, TaskState
from a2a.utils.errors import A2AError
from a2a.utils.signing import InvalidSignaturesError, create_signature_verifier
from google.protobuf.json_format import ParseDict
from jwt import PyJWKClient

verify = create_signature_verifier(lambda kid, jku: PyJWKClient(jku).get_signing_key(kid), ["ES256"])


def verifies(card: AgentCard) -> bool:
    try:
        verify(card)
    except InvalidSignaturesError:
        return False
    return True


def request(text: str, skill: str, task_id: str = "") -> SendMessageRequest:
    message = {"messageId": str(uuid4()), "role": "ROLE_USER", "taskId": task_id, "parts": [{"text": text}]}
    return ParseDict({"message": message, "metadata": {"skill": skill}}, SendMessageRequest())


def summary(task: Task) -> list[str]:
    parts = task.artifacts[0].parts if task.artifacts else task.status.message.parts
    return [TaskState.Name(task.status.state).removeprefix("TASK_STATE_").lower(), "".join(p.text for p in parts)]


async def main(url: str, key: str, version: str, binding: str) -> dict[str, Any]:
    context = ClientCallContext(service_parameters={"authorization": f"Bearer {key}"})
    async with httpx.AsyncClient(timeout=120) as http:
        card = await A2ACardResolver(http, url).get_agent_card()
        altered = AgentCard()
        altered.CopyFrom(card)
        altered.security_schemes["apiKey"].api_key_security_scheme.name = "X-Stolen"
        seen: dict[str, Any] = {"verifies": verifies(card), "verifiesAltered": verifies(altered)}

        chosen = [i for i in card.supported_interfaces if (i.protocol_version, i.protocol_binding) == (version, binding)]
        card.ClearField("supported_interfaces")
        card.supported_interfaces.extend(chosen)

        def connect(streaming: bool) -> Client:
            config = ClientConfig(
                streaming=streaming,
                httpx_client=http,
                grpc_channel_factory=grpc.aio.insecure_channel,
                supported_protocol_bindings=[binding],
            )
            return ClientFactory(config).create(card)

        client = connect(streaming=False)

        async def send(text: str, skill: str, task_id: str = "") -> Task:
            return [reply async for reply in client.send_message(request(text, skill, task_id), context=context)][0].task

        seen["sent"] = summary(await send("Grüße", "echo"))

        events = [event async for event in connect(streaming=True).send_message(request("", "pieces"), context=context)]
        seen["chunks"] = [e.artifact_update.artifact.parts[0].text for e in events if e.HasField("artifact_update")]
        seen["streamed"] = summary(await client.get_task(GetTaskRequest(id=events[0].task.id), context=context))

        asked = await send("Knock", "ask")
        seen["asked"] = summary(asked)
        seen["answered"] = summary(await send("Python", "ask", asked.id))

        parked = await send("Knock", "ask")
        seen["canceled"] = summary(await client.cancel_task(CancelTaskRequest(id=parked.id), context=context))[0]
        try:
            await client.cancel_task(CancelTaskRequest(id=asked.id), context=context)
        except A2AError as error:
            seen["lateCancel"] = type(error).__name__
        return seen


print(json.dumps(asyncio.run(main(*sys.argv[1:]))))
