"""Chat models: one LangChain class in front, and a backend for each kind of provider."""
