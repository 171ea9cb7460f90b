"""The routes on which servers take many questions in one request. Each module beside this one is a server's."""

from contextlib import suppress

from rubricate.models.served.chat import Chat
from rubricate.models.served.routes.llama_cpp import LlamaCppRoute
from rubricate.models.served.routes.protocol import Route
from rubricate.models.served.routes.sglang import SglangRoute
from rubricate.models.served.routes.vllm import VllmRoute

# By the `owned_by` of a server's models.
ROUTES: dict[str, type[Route]] = {"llamacpp": LlamaCppRoute, "sglang": SglangRoute, "vllm": VllmRoute}


async def find_route(chat: Chat, owner: str | None) -> Route | None:
    """Returns the route of the server that `owner` names or, behind a proxy that hides it, the first that answers.

    A route is an endpoint that takes many prompts in one request. `owner` is the `owned_by` of the server's models.
    """
    kinds = [ROUTES[owner]] if owner in ROUTES else list(ROUTES.values())
    for kind in kinds:
        # A server that is not of this kind may answer in any shape.
        with suppress(LookupError, TypeError, ValueError, AttributeError):
            return await kind.opened(chat)
    return None
