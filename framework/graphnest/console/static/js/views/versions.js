// Versions with their traffic and errors, and what the service spent.

import { get } from "../api.js";
import { h } from "../dom.js";
import { cost, count, percent, plural } from "../format.js";
import { badge, card, page, stats, table } from "../ui/parts.js";
import { empty } from "../ui/states.js";

const DAY_MILLISECONDS = 86_400_000;
const SPENT = [
  ["Tokens", (row) => count(row.total_tokens ?? 0), "number"],
  ["Cost", (row) => cost(row.cost), "number"],
];

export async function versionsView({ signal }) {
  const usage = (group_by) => get("usage", { group_by }, { signal });
  const [service, byVersion, byDay, byModel] = await Promise.all([
    get("versions", {}, { signal }),
    ...["version", "day", "model"].map(usage),
  ]);
  const { total } = byVersion;
  const whose = service.versions.some((each) => each.threads != null) ? "Traffic" : "Your own traffic";
  const totals = {
    Runs: count(total.runs),
    "Error rate": percent(total.errors / total.runs),
    "Model calls": count(total.calls),
  };
  return page(
    {
      title: "Versions",
      about: `${whose} and errors of the last 30 days. A thread keeps its version until that is retired.`,
    },
    h("div.card", stats({ ...totals, Tokens: count(total.total_tokens), Cost: cost(total.cost) })),
    h(
      "div.card",
      service.versions.length
        ? versions(service, byVersion)
        : empty("versions", "No versions", "This service has no graph builder."),
    ),
    total.runs > 0 && card("Runs by day", days(byDay)),
    byModel.groups.length > 0 &&
      card(
        "Models",
        table(
          [["Model", (row) => row.model], ["Calls", (row) => count(row.calls), "number"], ...SPENT],
          byModel.groups,
        ),
      ),
  );
}

function versions(service, { groups, total }) {
  const rows = new Map(service.versions.toReversed().map((each) => [each.version, { runs: 0, errors: 0, ...each }]));
  for (const group of groups)
    if (group.version) rows.set(group.version, { ...(rows.get(group.version) ?? { retired: true }), ...group });
  const name = (row) =>
    h(
      "div.row",
      h("strong", row.version),
      row.default && badge("default"),
      row.retired && badge("retired"),
      row.local === false && badge("on other replicas"),
    );
  const traffic = (row) =>
    h(
      "div.share",
      h("span.meter", { vars: { share: `${(100 * row.runs) / (total.runs || 1)}%` } }),
      percent(row.runs / total.runs),
    );
  const columns = [
    ["Version", name],
    ["Share of runs", traffic],
    ["New threads", (row) => percent(row.weight ?? Number(Boolean(row.default))), "number"],
    ["Threads", (row) => count(row.threads), "number"],
    ["Waiting", (row) => count(row.waiting), "number"],
    ["Live buttons", (row) => count(row.buttons), "number"],
    ["Runs", (row) => count(row.runs), "number"],
    [
      "Errors",
      (row) => (row.errors ? badge("error", `${count(row.errors)} · ${percent(row.errors / row.runs)}`) : "0"),
      "number",
    ],
    ...SPENT,
  ];
  return table(columns, [...rows.values()]);
}

function days({ since, until, groups }) {
  const byDay = new Map(groups.map((group) => [group.day, group]));
  const most = Math.max(1, ...groups.map((group) => group.runs));
  const length = (Date.parse(until) - Date.parse(since)) / DAY_MILLISECONDS + 1;
  const column = (_, at) => {
    const day = new Date(Date.parse(since) + at * DAY_MILLISECONDS).toISOString().slice(0, 10);
    const { runs = 0, errors = 0 } = byDay.get(day) ?? {};
    const title = `${day}: ${plural(runs, "run")}, ${plural(errors, "error")}`;
    const vars = { share: `${(100 * runs) / most}%`, errors: `${(100 * errors) / (runs || 1)}%` };
    return h("li", { title, vars, class: !runs && "none" }, runs > 0 && h("span.unseen", title));
  };
  const axis = h("p.axis", h("span", since), h("span", `Busiest day: ${plural(most, "run")}`), h("span", until));
  return h("div.body", h("ol.days", Array.from({ length }, column)), axis);
}
