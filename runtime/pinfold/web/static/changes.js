import { get, part } from "./api.js";
import { action, auditLink, badge, code, diffTone, empty, facts, h, heading, link, redraw, table, when } from "./dom.js";

const MOST_PATHS = 500;

export const changes = (visit) => (visit.id ? detail(visit) : list(visit));

function list(visit) {
  const row = (each) => [link("changes", each.id), each.workspace, auditLink(each.session, code(each.session)), when(each.updated)];
  const draw = ({ stages, faults }) => [
    faults.map((each) => h("p.note.bad", each)),
    stages.length
      ? table(["Stage", "Workspace*", "Session", "Updated"], stages.map(row))
      : empty("No staged changes.", "Run with ", code("--staged"), ", and what is written waits here for your review."),
  ];
  return [heading("Changes", "Staged writes that have not reached their workspace."), visit.live(() => get("changes"), draw)];
}

function detail(visit) {
  // Reading a stage locks it for a moment, so this page asks only when told to.
  const element = h("div.stack");
  const load = async () => redraw(element, draw(await get(`changes/${part(visit.id)}`)));
  const draw = (stage) => [
    heading(["Stage ", code(stage.id)], stage.workspace, auditLink(stage.session), action("Refresh", load)),
    h("div.card", facts({
      State: badge(stage.state),
      Paths: [
        stage.changes.slice(0, MOST_PATHS).map(({ path, status }) => h("div", badge(status), " ", code(path))),
        stage.changes.length > MOST_PATHS && `and ${stage.changes.length - MOST_PATHS} more`,
      ],
      "To keep": code(`pinfold changes apply ${stage.id}`),
      "To drop": code(`pinfold changes discard ${stage.id}`),
    })),
    Object.entries(stage.conflicts).map(([path, why]) => h("p.note.bad", "Conflict in ", code(path), `: ${why}`)),
    stage.cut && h("p.note.warn", "Only the first MiB is shown. Read the rest with ", code(`pinfold changes show ${stage.id}`)),
    stage.patch ? stage.patch.split(/(?<=\n)(?=diff --git )/).map(file) : empty("This stage changes nothing."),
  ];
  visit.attempt(load);
  return element;
}

function file(patch) {
  let inHunk = false;
  const kind = (line) => {
    inHunk ||= line.startsWith("@@");
    return inHunk ? diffTone(line) : "meta";
  };
  // A file's own lines start with a space, + or -, so none can pass for the line of object names that is left out.
  const lines = patch.replace(/\n$/, "").split("\n").filter((line) => !line.startsWith("index "));
  return h("div.diff", lines.map((line) => h(`div.${kind(line)}`, line)));
}
