import { get, post } from "./api.js";
import { chart } from "./chart.js";
import { action, add, asText, auditLink, badge, clock, code, counted, el, empty, field, fill, folded, h, heading, json, number, quiet, redraw, select, short, table, when } from "./dom.js";

const PAGE = 50;
const columns = (query) => ["Record", "Time", "Session", query.type === "decision" ? "Verdict" : "Kind", "What*", "Checked"];
const OWN = ["v", "seq", "type", "time", "user", "uid", "session", "mac", "hash"];
const TYPES = `approval checkpoint decision doctor fork frozen job mode model notice outcome pairing plan policy prompt
  recovery request retention session taint thawed unmark usage workflow`.split(/\s+/);

export function audit(visit) {
  const given = Object.fromEntries(visit.query);
  const moment = (name) => (Date.parse(given[name]) ? new Date(given[name]).toISOString() : given[name]);
  const period = { since: moment("since"), until: moment("until") };
  const records = results(visit, { ...given, ...period }, Object.values(given).some(Boolean));
  let checked;
  const verification = async () => {
    const found = await get("audit/verification");
    if (checked !== undefined && checked !== found.time) records.again();
    checked = found.time;
    return found;
  };
  const banner = visit.live(verification, state);
  return [
    heading("Audit trail", "Every decision, recorded before it took effect.", action("Verify again", () => post("audit/verification").then(banner.refresh))),
    banner,
    visit.live(() => get("audit/verdicts", period), chart),
    filters(given),
    records,
  ];
}

function state({ state, time, fault, witness, records, unsigned, torn, pruned }) {
  const more = [
    witness && "The witness agrees.",
    unsigned > 0 && `The last ${number(unsigned)} are sealed with your key but not signed yet.`,
    pruned > 0 && `${number(pruned)} before them were pruned.`,
    torn > 0 && "A crash left an unfinished record at the end.",
  ].filter(Boolean).join(" ");
  const [kind, title, text] = {
    verified: ["good", "Verified.", `${counted(records, "record")}, chain and signatures checked at ${clock(time)}. ${more}`],
    changed: ["warn", "Changed since the last check.", `That covered ${counted(records, "record")} at ${clock(time)}. Another follows.`],
    checking: ["busy", "Checking the log.", "Nothing counts as verified until that is done."],
    failed: ["bad", "Not verified:", fault],
    empty: ["plain", "The log is empty.", ""],
  }[state];
  return h(`p.note.${kind}`, h("strong", title), " ", text);
}

function filters(given) {
  const submit = (event) => {
    event.preventDefault();
    location.hash = `#/audit?${new URLSearchParams([...new FormData(form)].filter(([, value]) => value))}`;
  };
  const input = (name, more) => el("input", { name, spellcheck: "false", ...more });
  const form = el(
    "form.filters",
    { submit, role: "search" },
    field("Text", input("text")),
    field("Verdict", select("verdict", [["", "any"], ["allow"], ["ask"], ["deny"]])),
    field("Type", select("type", [["", "any"], ...TYPES.map((each) => [each])])),
    field("Tool", input("tool", { placeholder: "fs.*" })),
    field("Session", input("session")),
    field("Approver", input("approver")),
    field("From", input("since", { type: "datetime-local" })),
    field("Until", input("until", { type: "datetime-local" })),
    h("button.primary", "Filter"),
  );
  for (const control of form.elements) if (control.name) control.value = given[control.name] ?? "";
  return form;
}

function results(visit, query, filtered) {
  const [list, foot] = [h("div"), el("div.actions", { role: "status" })];
  let rows = [], cursor = null, turn = 0;
  // The server ends a long search early, so go on until the page is full.
  const load = async (found, from) => {
    const [mine, wanted] = [++turn, found.length + PAGE];
    do {
      const page = await get("audit", { ...query, cursor: from, limit: wanted - found.length });
      if (mine !== turn || !visit.active) return;
      rows = found = [...found, ...page.rows];
      cursor = from = page.next;
      if (page.rows.length) redraw(list, table(columns(query), rows.map(row)));
      if (cursor && rows.length < wanted) fill(foot, quiet("Searching older records…"));
    } while (cursor && rows.length < wanted);
    if (!rows.length) fill(list, filtered ? empty("No record matches.") : empty("No records yet.", "Try ", code("pinfold sandbox -- ls"), "."));
    redraw(foot, cursor && action("Older records", () => load(rows, cursor)), filtered && el("a", { href: "#/audit" }, "Clear the filters"));
  };
  const element = add(h("div.stack.records"), list, foot);
  const first = () => visit.attempt(() => load([], null), element);
  // Someone who has paged back keeps their place, but not the marks of a check that has been overtaken.
  element.again = () => {
    if (rows.length <= PAGE) return first();
    rows = rows.map((each) => ({ ...each, verified: null }));
    redraw(list, table(columns(query), rows.map(row)));
  };
  first();
  return element;
}

function row({ record, outcome, verified }) {
  const decision = record.type === "decision";
  const rest = Object.entries(record).filter(([name, value]) => value && !OWN.includes(name));
  const summary = decision
    ? [h("strong", record.tool), " ", code(short(record.arguments?.command ?? record.arguments?.path ?? record.target, 110)), " ", quiet(ending(record, outcome))]
    : quiet(short(rest.map(([name, value]) => `${name}: ${short(asText(value).replace(/([0-9a-f]{12})[0-9a-f]{52}/g, "$1"), 60)}`).join(" · "), 110));
  return [
    quiet(record.seq),
    when(record.time),
    record.session && auditLink(asText(record.session), code(short(record.session, 12))),
    decision ? badge(record.verdict) : quiet(record.type),
    folded(asText(record.seq), summary, () => [json(record), outcome && json(outcome)]),
    verified ? h("span.tick", "✓ verified") : quiet(verified === null ? "" : "unverified"),
  ];
}

function ending(record, outcome) {
  if (record.runs === false) return record.parked ? "parked" : "not run";
  if (!outcome) return outcome === null ? "no outcome recorded" : "";
  const result = outcome.ran === false ? "not run" : outcome.ok ? "ok" : outcome.exit_code ? `exit ${asText(outcome.exit_code)}` : "failed";
  return record.approver ? `approved by ${asText(record.approver)}, ${result}` : result;
}
