# MCP servers: see docs/tools.md. `orders` and `knowledge` need no entry, as they are discovered.
# To let `support` use a server's tools, also add them to `available_tools` in support.yaml.

servers:
  # crm:
  #   url: https://crm.example.com/mcp
  #   prefix: crm_
  #   headers: {X-Api-Key: "${env:CRM_KEY}"}
