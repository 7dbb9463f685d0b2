"""An A2A v1.0 agent, made with the official Python SDK 1.x."""

from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, Part
from behaviour import ABOUT, seen, serve, work
from google.protobuf.json_format import ParseDict
from starlette.routing import Route


class Executor(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        await work(context.get_user_input(), updater, lambda text: Part(text=text))

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        seen["canceled"].append(context.task_id)
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def routes(url: str) -> list[Route]:
    interface = {"url": f"{url}/", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
    card = ParseDict({**ABOUT, "supportedInterfaces": [interface]}, AgentCard())
    handler = DefaultRequestHandler(Executor(), InMemoryTaskStore(), card)
    return [*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")]


serve(routes)
