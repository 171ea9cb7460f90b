"""Asks a served model directly, so that a test sees each failure as the type that it is."""

import asyncio

from rubricate.core import JudgmentError
from rubricate.judging.judges.opening import open_model
from rubricate.models.protocol import Form, MultipleChoice, strict_object
from rubricate.models.settings import ModelSettings
from rubricate.models.usage import Budget, Usage

CATS = MultipleChoice("", "It mentions cats. Yes or No?", "It mentions cats. Answer in JSON.")


def material(response):
    return f'The reply:\n"""\n{response}\n"""\n'


class Asker:
    """Holds one model, and the event loop that it runs on."""

    def __init__(self, url, **settings):
        self._loop = asyncio.Runner()
        self.model = open_model(ModelSettings(judge="scripted", base_url=url, **settings), Budget(None, Usage()))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._loop.run(self.model.close())
        self._loop.close()

    def answers(self, response, questions):
        return self._loop.run(self.model.answers(material(response), questions))

    def answer(self, response, question=CATS):
        return self.answers(response, [question])[0]

    def fill(self, response):
        """Returns what is written, or the failure."""
        form = Form(material(response) + CATS.ask_in_writing, strict_object(verdict={"type": "string"}), 64, dict)
        try:
            return self._loop.run(self.model.fill(form))
        except JudgmentError as failure:
            return failure
