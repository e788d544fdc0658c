"""The rows of the table, by feature."""

from benchmarks.wide.rows import approvals, graphs, memory, models, overheads, reads, start, tools, turns

GROUPS = [each.GROUP for each in (turns, models, tools, memory, reads, graphs, approvals, start, overheads)]
