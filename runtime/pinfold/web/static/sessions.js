import { get, part, post } from "./api.js";
import { action, add, asText, auditLink, badge, code, empty, facts, folded, h, heading, link, message, quiet, short, table, when } from "./dom.js";

export const sessions = (visit) => (visit.id ? transcript(visit) : list(visit));

function list(visit) {
  const load = async () => {
    const [stored, jobs] = await Promise.all([get("history"), get("jobs", { state: "running" })]);
    return { stored, jobs, leases: (await visit.overview).service ? await get("sessions") : [] };
  };
  return [heading("Sessions", "What is running under this account, and what ran before."), visit.live(load, draw)];
}

function draw({ stored, jobs, leases }) {
  // The service knows sandboxes, the queue jobs, and the store agents. One session may be all three.
  const running = new Map();
  const note = (id, more) => running.set(id, { ...running.get(id), ...more });
  for (const each of leases) note(each.id, { lease: each, workspace: each.workspace, since: each.started });
  for (const each of jobs) note(each.id, { page: "jobs", title: each.title, since: each.updated });
  for (const { id, status, title, workspace, created } of stored) {
    if (status === "running") note(id, { page: "sessions", title, workspace, since: created });
  }
  const past = stored.filter((each) => !running.has(each.id));
  const about = (title, workspace) => [h("div", short(title) || "A command"), quiet(workspace)];
  const live = [...running].map(([id, { page, title, workspace, since, lease }]) => [
    page ? link(page, id) : auditLink(id, code(id)),
    badge(lease?.frozen ? "frozen" : "running"),
    about(title, workspace),
    when(since),
    lease && h("div.actions", quiet(use(lease)), action("Stop", () => confirm(`Stop ${id}?`) && post(`sessions/${part(id)}/stop`))),
  ]);
  return [
    h("h2", "Running"),
    live.length
      ? table(["Session", "Status", "Task*", "Since", ""], live)
      : empty("Nothing is running.", "Start an agent with ", code("pinfold exec PROMPT"), ", and it shows here."),
    past.length > 0 && [
      h("h2", "Earlier"),
      table(
        ["Session", "Status", "Task*", "Updated"],
        past.map((each) => [link("sessions", each.id), badge(each.status), about(each.title, each.workspace), when(each.updated)]),
      ),
    ],
  ];
}

const use = ({ cpu_seconds: cpu, memory_bytes: memory }) =>
  [cpu != null && `${cpu.toFixed(1)} s`, memory != null && `${Math.round(memory / 2 ** 20)} MiB`].filter(Boolean).join(", ");

function transcript(visit) {
  const entries = h("ol.entries");
  let offset = 0;
  const load = async () => {
    const { entries: fresh, next, ...session } = await get(`history/${part(visit.id)}`, { offset });
    offset = next;
    add(entries, fresh.map(entry));
    return session;
  };
  const head = ({ id, status, reason, workspace, model, parent, created }) => [
    heading(["Session ", code(id)], null, auditLink(id)),
    h("div.card", facts({
      Status: [badge(status), " ", message(reason)],
      Workspace: workspace,
      Model: model,
      Parent: parent && link("sessions", parent),
      Started: when(created),
    })),
  ];
  return [visit.live(load, head), entries];
}

function entry({ kind, text, calls = [], is_error: failed }) {
  if (!text && !calls.length) return null;
  const who = { user: "Prompt", model: "Model", notice: "Pinfold", summary: "Summary", result: failed ? "Error" : "Result" }[kind] ?? kind;
  const body = kind === "result" ? h("pre", text) : text && h("p.prose", text);
  return h(
    `li.${kind === "user" ? "prompt" : failed ? "failed" : "other"}`,
    h("span.who", who),
    h(
      "div.stack",
      kind === "result" && text.length > 800 ? folded("result", short(text, 100), () => body) : body,
      calls.map(call),
    ),
  );
}

/** Under the tool's name in policy, with each argument as its own text and not as JSON. */
function call({ name, arguments: given }) {
  const listed = Object.entries(given).map(([key, value]) => ["\n", quiet(`${key}: `), asText(value)]);
  return h("pre", h("strong", name.replace("_", ".")), listed);
}
