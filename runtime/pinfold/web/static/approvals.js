import { get, part, post } from "./api.js";
import { action, add, auditLink, badge, code, diffTone, el, empty, facts, field, fill, h, hasHidden, heading, quiet, short, table, when } from "./dom.js";
import { workerNote } from "./jobs.js";

const DIFFS = ["fs.write", "fs.edit", "changes.apply"];
const ARMING = 600; // milliseconds, so that a click meant for something else cannot land on a new card

export function approvals(visit) {
  // A card is drawn once and never moves: new ones go last, and an answered one keeps its place and its size.
  const cards = new Map();
  const inbox = h("div.stack");
  const load = async () => {
    const all = await get("approvals", { all: "true" });
    for (const request of all.filter((each) => each.state === "pending" && !cards.has(each.digest))) {
      if (!cards.size) fill(inbox);
      cards.set(request.digest, card(request));
      add(inbox, cards.get(request.digest));
    }
    for (const [digest, each] of cards) each.update(all.find((request) => request.digest === digest));
    if (!inbox.firstChild) {
      fill(inbox, empty("Nothing waits for approval.", "A job parks here when policy says ", code("ask"), " to one of its calls."));
    }
    return { past: all.filter((each) => !cards.has(each.digest)).slice(-30).reverse(), overview: await visit.overview };
  };
  const rest = ({ past, overview }) => [
    workerNote(overview),
    past.length > 0 && [
      h("h2", "Earlier"),
      table(
        ["State", "Tool", "Call*", "By"],
        past.map((each) => [badge(each.state), code(each.tool), [code(short(each.shown)), " ", quiet(each.reason)], each.person]),
      ),
    ],
  ];
  return [heading("Approvals", "An approval lets exactly the call shown run, once."), inbox, visit.live(load, rest)];
}

function card(request) {
  const { id, digest, tool, shown, reasons, groups, own } = request;
  const needsAnother = own && groups.length > 0;
  const state = el("span", { role: "status", tabindex: -1 }, badge("pending"));
  const reason = el("input", { maxlength: 1000 });
  const answer = (verb) => async () => {
    element.update(await post(`approvals/${part(id)}/${verb}`, { digest, reason: reason.value }));
    state.focus({ preventScroll: true });
  };
  const controls = el(
    "fieldset.filters",
    { disabled: true, "aria-label": "Answer" },
    field("Reason (optional)", reason),
    action("Deny", answer("deny"), "danger"),
    !needsAnother && action("Approve once", answer("approve"), "primary"),
  );
  const lines = shown.replace(/\n$/, "").split("\n");
  const element = h(
    "article.card.stack",
    h("div.heading", h("h2", code(tool)), state),
    h("div.shown", lines.map((line) => h(DIFFS.includes(tool) ? `div.${diffTone(line)}` : "div", line))),
    lines.length > 25 && h("p.note.warn", `This request is ${lines.length} lines long. Read it from its start.`),
    hasHidden(shown) && h("p.note.warn", "It holds characters that would be invisible or reorder text. They are spelled out above."),
    facts({
      "Asked because": h("ul", reasons.map((each) => h("li", each))),
      From: [request.user, request.session && [", session ", auditLink(request.session, code(request.session))]],
      Workspace: request.workspace,
      "Second person": groups.length > 0 && `${needsAnother ? "Another" : "A"} member of ${groups.join(", ")} must approve this`,
      Expires: when(request.expires),
    }),
    controls,
  );
  let now = "pending";
  element.update = (latest) => {
    // Another person's request leaves the list once it is answered.
    const next = latest?.state ?? (now === "pending" ? "closed" : now);
    if (next === now || next === "pending") return;
    fill(state, badge((now = next)));
    controls.disabled = true;
  };
  setTimeout(() => (controls.disabled = now !== "pending"), ARMING);
  return element;
}
