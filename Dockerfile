# One image for all the example services. The command chooses which one runs.

FROM python:3.11-slim AS build
RUN pip install --no-cache-dir uv && python -m venv /opt/venv
WORKDIR /build
ENV VIRTUAL_ENV=/opt/venv UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
# The libraries come first, so that a change to the code does not install them again.
COPY pyproject.toml constraints.txt README.md ./
RUN uv pip install --constraint constraints.txt --requirements pyproject.toml --extra local
COPY framework framework
RUN uv pip install --no-deps .

FROM python:3.11-slim
# A new volume takes the owner of the directory that it is mounted on.
RUN useradd --uid 10001 --create-home app && install -d -o app -g app /keys /models /app
COPY --from=build /opt/venv /opt/venv
WORKDIR /app
COPY config config
COPY docs docs
COPY containers containers
COPY services services
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1 GRAPHNEST_HOST=0.0.0.0 GRAPHNEST_PORT=8000
USER 10001
EXPOSE 8000
HEALTHCHECK --interval=5s --timeout=5s --start-period=60s CMD ["python", "-m", "containers.healthcheck"]
CMD ["python", "-m", "containers.support"]
