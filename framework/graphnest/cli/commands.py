"""The commands and their options. Each imports its code only when it runs, so that `--help` is quick."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from graphnest.cli.failures import explain

app = typer.Typer(
    help="Dependency-injected microservices for LangGraph agents.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_TARGET = "`package.module:ModuleClass`, a service named in pyproject.toml, or a langgraph.json."
TargetName = Annotated[str | None, typer.Argument(metavar="[TARGET]", help=f"{_TARGET} Default: the only service.")]
TargetNames = Annotated[list[str] | None, typer.Argument(metavar="[TARGET]...", help=f"{_TARGET} Default: all.")]
GraphName = Annotated[str | None, typer.Option("--graph", metavar="NAME", help="A graph of the langgraph.json.")]


@app.command()
def serve(
    target: TargetName = None,
    graph: GraphName = None,
    host: Annotated[str | None, typer.Option(help="Default: GRAPHNEST_HOST, or 127.0.0.1.")] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="Default: GRAPHNEST_PORT, or 8000.")] = None,
) -> None:
    """Serve one service until SIGTERM or Ctrl-C."""
    from graphnest.cli.serve import serve

    serve(target, graph, host, port)


@app.command()
def check(
    targets: TargetNames = None,
    graph: GraphName = None,
    probe: Annotated[bool, typer.Option(help="Ask each model whether it answers and accepts its key.")] = True,
) -> None:
    """Check wiring, config and graphs; probe database, models and MCP servers."""
    from graphnest.cli.check import check

    raise typer.Exit(0 if check(targets or [], graph, probe=probe) else 1)


@app.command()
def schema(
    target: TargetName = None,
    graph: GraphName = None,
    version: Annotated[str | None, typer.Option(help="Such as `2` or `2.1.0`. Default: the service's.")] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="`-` prints it.")] = Path("config-schema.json"),
) -> None:
    """Write the JSON Schema of a version's settings."""
    from graphnest.cli.schema import write_schema

    write_schema(target, graph, version, output)


def main() -> None:
    """A mistake prints one message and exits with 1."""
    try:
        app(prog_name="graphnest")
    except Exception as error:
        sys.exit(explain(error))
