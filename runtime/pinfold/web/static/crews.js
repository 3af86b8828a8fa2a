import { get, part } from "./api.js";
import { badge, code, counted, empty, facts, folded, h, heading, link, quiet, short, svg, table, tone, when } from "./dom.js";

export const crews = (visit) => (visit.id ? visit.live(() => get(`crews/${part(visit.id)}`), timeline) : list(visit));

function list(visit) {
  const row = (each) => [link("crews", each.id, each.name), badge(each.running ? "running" : "idle"), each.workspace, counted(each.tasks, "task"), counted(each.tokens, "token")];
  const draw = (found) =>
    found.length
      ? table(["Crew", "Status", "Workspace*", "Size", "Spent"], found.map(row))
      : empty("No crews yet.", "Once a crew of agents has run in any workspace, its tasks and events show here.");
  return [heading("Crews", "Agents that share a board of tasks."), visit.live(() => get("crews"), draw)];
}

function timeline({ crew, tasks, events }) {
  const moments = [...tasks, ...events].flatMap((each) => [each.created, each.finished]).filter(Boolean).map(Date.parse);
  const [start, end] = [Math.min(...moments), Math.max(...moments)];
  const place = (moment) => (moment ? (99 * (Date.parse(moment) - start)) / (end - start || 1) : 99);
  const bar = (from, to, kind, y, height) =>
    svg("rect", { x: `${place(from)}%`, width: `${Math.max(place(to) - place(from), 1)}%`, y, height, rx: 2, class: kind });
  const lane = (task) => {
    const status = task.question ? "waiting" : task.status;
    return h("div.lane", folded(
      task.id,
      [
        h("span", code(task.id), " ", short(task.content, 70)),
        quiet(task.assignee || task.label),
        h("span", badge(status)),
        svg("svg", { height: 14, "aria-hidden": "true" },
          bar(task.created, task.started ?? task.finished, "plain", 6, 2),
          task.started && bar(task.started, task.finished, tone(status), 0, 14)),
      ],
      () => facts({
        Task: h("p.prose", task.content),
        Question: task.question,
        Result: task.result != null && h("p.prose", task.result),
        Errors: task.errors.join("; "),
        Started: task.started && when(task.started),
        Ended: task.finished && when(task.finished),
      }),
    ));
  };
  const row = (each) => [when(each.created), code(each.name), each.task_id, each.agent_id, quiet(short(each.data).replace(/^(\{\}|null)$/, ""))];
  return [
    heading(["Crew ", crew.name], `${crew.workspace} · ${counted(crew.tasks, "task")} · ${counted(crew.tokens, "token")}`, badge(crew.running ? "running" : "idle")),
    tasks.length
      ? h("div.card", h("div.heading", h("h2", "Timeline"), quiet(when(start / 1000), " to ", when(end / 1000))), tasks.map(lane),
          h("p.quiet", `A line is time in the queue, and a bar time at work.${crew.tasks > tasks.length ? ` These are the latest ${tasks.length} tasks.` : ""}`))
      : empty("This crew has no tasks yet."),
    events.length > 0 && [h("h2", "Latest events"), table(["Time", "Event", "Task", "Agent", "Data*"], events.toReversed().map(row))],
  ];
}
