"""`/` and `/docs`, for people in a browser."""

from fastapi import Response
from fastapi.responses import HTMLResponse, RedirectResponse

from graphnest.di import controller, get

# The console keeps its key on this origin, so a script from elsewhere is pinned by its hash.
_SWAGGER = "https://cdn.jsdelivr.net/npm/swagger-ui-dist@5.36.0"
_SCRIPT_HASH = "sha384-fUpRgC19yPykTqzdrUbdAg8NTiu16NEKf9U12J+IJWCg8/1mEI8f2+PEIz60Wyd+"
_STYLE_HASH = "sha384-z/AtSaOHGn5MJ5auAHXUypohywlIWLBZo1jeGmhdpVIbCnFhxAH92cwdV41oyINc"
_DOCS = f"""<!doctype html>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>API</title>
<link rel="stylesheet" href="{_SWAGGER}/swagger-ui.css" integrity="{_STYLE_HASH}" crossorigin="anonymous">
<div id="api">This page shows <a href="openapi.json">openapi.json</a> with Swagger UI, which it loads from a CDN.</div>
<script src="{_SWAGGER}/swagger-ui-bundle.js" integrity="{_SCRIPT_HASH}" crossorigin="anonymous"></script>
<script type="module">
// Calls go to where this page came from, which behind a proxy may be under a path.
const servers = [{{url: new URL(".", location).href}}];
const spec = {{...await (await fetch("openapi.json")).json(), servers}};
SwaggerUIBundle({{spec, dom_id: "#api", deepLinking: true}});
</script>
"""


@controller(public=True)
class PagesController:
    @get("/", include_in_schema=False)
    async def home(self) -> Response:
        return RedirectResponse("console")

    @get("/docs", include_in_schema=False)
    async def docs(self) -> Response:
        return HTMLResponse(_DOCS)
