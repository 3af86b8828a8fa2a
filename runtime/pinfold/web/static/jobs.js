import { get, part, post } from "./api.js";
import { action, add, auditLink, badge, code, counted, el, empty, facts, h, heading, link, message, quiet, short, table, when } from "./dom.js";

const MOST = 300;
const MOST_LOG = 500_000;

export const jobs = (visit) => (visit.id ? detail(visit) : list(visit));

export const workerNote = ({ service, jobs: { queued } }) =>
  !service && queued > 0 &&
  h("p.note.warn", `${counted(queued, "job")} queued, and no service is running. Queued jobs start under `, code("pinfold jobs work"), ".");

function list(visit) {
  const state = visit.query.get("state") ?? "";
  const load = async () => ({ found: await get("jobs", { state }), overview: await visit.overview });
  const chip = (value, label) =>
    el("a.chip", { href: `#/jobs?${new URLSearchParams({ state: value })}`, "aria-current": value === state && "true" }, label);
  const row = (job) => [link("jobs", job.id), badge(job.state), [h("div", short(job.title)), quiet(message(short(job.reason)))], when(job.updated)];
  const draw = ({ found, overview }) => [
    workerNote(overview),
    h("div.actions", chip("", "all"), Object.entries(overview.jobs).map(([name, count]) => chip(name, `${name.replace("_", " ")} ${count}`))),
    found.length
      ? table(["Job", "State", "Task*", "Updated"], found.slice(-MOST).reverse().map(row))
      : empty(state ? "No job is in this state." : "No jobs yet.", "Queue one with ", code("pinfold jobs submit PROMPT"), "."),
    found.length > MOST && quiet(`These are the latest ${MOST} of ${found.length}.`),
  ];
  return [heading("Jobs", "Work that outlives your terminal."), visit.live(load, draw)];
}

function detail(visit) {
  const path = `jobs/${part(visit.id)}`;
  const log = h("pre.log");
  let offset = 0;
  visit.every(async () => {
    const { text, next } = await get(`${path}/logs`, { offset });
    offset = next;
    add(log, text.length > MOST_LOG && quiet("[cut here: `pinfold jobs logs` has it all]\n"), text.slice(-MOST_LOG));
  });
  const change = (verb) => () => post(`${path}/${verb}`).then(head.refresh);
  const draw = (job) => [
    heading(
      ["Job ", code(job.id)],
      null,
      job.prompt && job.state !== "queued" && link("sessions", job.id, "Conversation"),
      auditLink(job.id),
      ["queued", "running", "parked"].includes(job.state)
        ? action("Cancel job", change("cancel"), "danger")
        : job.state !== "succeeded" && action("Retry", change("retry")),
    ),
    job.approvals.length > 0 && h("p.note.warn", "This job waits for an answer. ", el("a", { href: "#/approvals" }, "Open the inbox")),
    h("div.card", facts({
      State: [badge(job.state), " ", message(job.reason)],
      Prompt: job.prompt && h("p.prose", job.prompt),
      Command: job.command?.length > 0 && code(job.title),
      Workspace: job.workspace,
      Model: job.model,
      Spent: Object.entries(job.spent).filter(([, value]) => value).map(([name, value]) => `${name.replaceAll("_", " ")}: ${value}`).join(", "),
      "Exit code": job.exit_code,
      Changes: job.stage && link("changes", job.stage),
      Submitted: when(job.created),
      Result: job.text && h("p.prose", job.text),
    })),
  ];
  const head = visit.live(() => get(path), draw);
  return [head, h("h2", "Log"), log];
}
