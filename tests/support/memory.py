"""A catalog whose embedding model is the scripted server's, which scores by shared words."""

from graphnest.testing import TestApp
from tests.support.graphs import chain, echo, service


def embedding_app(model_server, root=None, model="embedder", **options):
    spec = {"provider": "openai", "model": model, "kind": "embedding", "base_url": model_server.url}
    return TestApp(root or service(chain(echo)), config={"models": {"models": {"embed": spec}}}, **options)
