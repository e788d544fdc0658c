from graphnest.di import module
from graphnest.http.openai.completions import CompletionsController
from graphnest.http.openai.models import ModelsController


@module(controllers=[CompletionsController, ModelsController])
class OpenAiApiModule:
    """`/v1/models` and `/v1/chat/completions`."""
