"""`/v1/models` and `/v1/chat/completions`: the service as an OpenAI model."""
