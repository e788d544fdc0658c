"""An order book for each customer. It has no model and no graph: it offers its tools to other services."""
