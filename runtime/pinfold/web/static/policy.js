import { post } from "./api.js";
import { badge, code, el, facts, field, fill, h, heading, quiet, select } from "./dom.js";

const EXAMPLES = { shell: "git push --force", read: "~/.ssh/id_ed25519", write: "pyproject.toml", net: "pypi.org:443", tool: "web.fetch" };

export function policy(visit) {
  const kind = select("kind", Object.keys(EXAMPLES).map((each) => [each]));
  const target = el("input", { required: true, spellcheck: "false", placeholder: EXAMPLES.shell });
  const workspace = el("input", { required: true, spellcheck: "false", pattern: "/.*", title: "An absolute path" });
  const draft = el("textarea", { rows: 6, spellcheck: "false", placeholder: '[shell]\ndeny = ["git push --force"]' });
  const tainted = el("input", { type: "checkbox" });
  const result = el("div.pair", { "aria-live": "polite" });
  kind.addEventListener("change", () => (target.placeholder = EXAMPLES[kind.value]));
  visit.attempt(async () => (workspace.value ||= (await visit.overview).workspace));
  const submit = async (event) => {
    event.preventDefault();
    try {
      const { policies } = await visit.overview;
      const trial = { kind: kind.value, target: target.value, workspace: workspace.value, draft: draft.value, tainted: tainted.checked };
      const found = await post("policy/explain", { ...trial, policies });
      fill(result, judgement("As policy stands", found.current), found.draft && judgement("With the draft", found.draft));
    } catch (error) {
      fill(result, h("p.note.bad", error.message));
    }
  };
  return [
    heading("Try a rule", "See what policy would decide. Nothing runs, and nothing is saved."),
    el(
      "form.card.stack",
      { submit },
      h("div.filters", field("Kind", kind), field("Target", target), field("Workspace", workspace)),
      field("Draft rules (optional), added as one more grant file", draft),
      h("div.heading", h("label.check", tainted, "As in a session that has taken in outside content"), h("button.primary", "Judge")),
    ),
    result,
  ];
}

const judgement = (title, { verdict, rule, layer, reason, parts }) =>
  h("section.card.stack", h("div.heading", h("h2", title), badge(verdict)), facts({
    Rule: code(rule),
    Layer: layer,
    Reason: reason,
    Parts: parts.length > 1 && parts.map((each) => h("div", badge(each.verdict), " ", quiet(each.kind), " ", code(each.target))),
  }));
