"""An A2A v0.3 agent, made with the official Python SDK 0.3."""

from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.apps import A2AStarletteApplication
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, Part, TextPart
from a2a.utils import new_task
from behaviour import ABOUT, seen, serve, work
from starlette.routing import Route


class Executor(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        if not context.current_task:
            await event_queue.enqueue_event(new_task(context.message))
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        await work(context.get_user_input(), updater, lambda text: Part(TextPart(text=text)))

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        seen["canceled"].append(context.task_id)
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def routes(url: str) -> list[Route]:
    card = AgentCard.model_validate({**ABOUT, "url": f"{url}/"})
    return A2AStarletteApplication(card, DefaultRequestHandler(Executor(), InMemoryTaskStore())).routes()


serve(routes)
