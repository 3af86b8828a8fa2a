import { get } from "./api.js";
import { asText, auditLink, badge, code, empty, folded, h, heading, json, message, number, quiet, table, when } from "./dom.js";

const NAMES = { service: "Service", state: "State folder", witness: "Witness", dod: "DoD" };

export const health = (visit) => [
  heading("DoD and health", "What watches over sessions on this machine, and what it has found."),
  visit.live(() => get("checks"), (checks) =>
    table(["Part", "Status", "Detail*"], checks.map(({ name, status, detail, remedy }) => [
      h("strong", NAMES[name] ?? name),
      badge(status === "ok" && detail.startsWith("none ") ? "absent" : status),
      [h("div", message(detail)), quiet(message(remedy))],
    ]))),
  visit.live(() => get("dod"), defence),
];

function defence({ installed, health, held, findings }) {
  const tile = ([name, value]) => h("div.card", h("strong", typeof value === "number" ? number(value) : value), quiet(name.replaceAll("_", " ")));
  const hold = (each) => [
    ["frozen", "isolated", "killed"].filter((name) => each[name]).map((name) => [badge(name), " "]),
    code(each.cgroup),
    code(each.finding),
    each.until ? when(each.until) : "an operator acts",
  ];
  const response = (each) => `${asText(each?.action)}${each?.ok ? "" : " (failed)"}`;
  const finding = (each) => [
    when(each.last_time),
    badge(each.severity),
    folded(asText(each.id), [each.summary, " ", quiet(each.rule, each.count > 1 && ` × ${each.count}`)], () => json(each)),
    each.session && auditLink(asText(each.session), code(each.session)),
    Array.isArray(each.responses) && each.responses.map(response).join(", "),
  ];
  return [
    health && h("div.tiles", Object.entries({ mode: health.mode, baseline: health.baseline, ...health.counters }).map(tile)),
    held.length > 0 && [h("h2", "Held by the warden"), table(["State", "Cgroup*", "Finding", "Until"], held.map(hold))],
    h("h2", "Findings"),
    findings.length
      ? table(["Last seen", "Severity", "Finding*", "Session", "Response"], findings.map(finding))
      : installed
        ? empty("No findings.", "An operator can prove that the sensors work with ", code("pinfold-dod drill"), ".")
        : empty("DoD is not installed here.", "It watches sandboxes from the kernel, and is optional. See ", code("docs/dod.md"), "."),
  ];
}
