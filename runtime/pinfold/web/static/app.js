// Chooses the page from the address, and keeps it fresh for as long as it is shown.

import { get, keepToken } from "./api.js";
import { approvals } from "./approvals.js";
import { audit } from "./audit.js";
import { changes } from "./changes.js";
import { crews } from "./crews.js";
import { code, el, empty, field, fill, h, heading, redraw } from "./dom.js";
import { health } from "./health.js";
import { jobs } from "./jobs.js";
import { policy } from "./policy.js";
import { sessions } from "./sessions.js";

const PAGES = new Map(Object.entries({ sessions, approvals, jobs, changes, crews, audit, health, policy }));
const PAUSE = 1500;
const [main, fault, waiting, account] = ["main", "#fault", "#waiting", "#account"].map((s) => document.querySelector(s));
let current;

class Visit {
  #faults = new Map();

  constructor(id, query) {
    Object.assign(this, { id, query, overview: null });
  }

  get active() {
    return current === this;
  }

  /** Runs `work`, and shows its failure until `source` next succeeds. */
  async attempt(work, source = work) {
    try {
      await work();
      this.#faults.delete(source);
    } catch (error) {
      if (error.status === 401 && this.active) return locked();
      this.#faults.set(source, error.message);
    }
    if (!this.active) return;
    const [message = ""] = this.#faults.values();
    if (fault.textContent !== message) fill(fault, message);
    fault.hidden = !message;
  }

  async every(work, evenUnseen = false) {
    do {
      if (evenUnseen || !document.hidden) await this.attempt(work);
      await new Promise((resolve) => setTimeout(resolve, PAUSE));
    } while (this.active);
  }

  /** An element that is drawn again whenever `load` gives something new. Its `refresh` asks at once. */
  live(load, draw) {
    const element = h("div.stack");
    let shown;
    element.refresh = async () => {
      const data = await load();
      const latest = JSON.stringify(data);
      if (latest === shown) return;
      shown = latest;
      redraw(element, draw(data));
    };
    this.every(element.refresh);
    return element;
  }
}

function locked() {
  current = null;
  fault.hidden = true;
  const input = el("input", { type: "password", autocomplete: "off", required: true });
  const submit = (event) => {
    event.preventDefault();
    keepToken(input.value.trim().split("token=").pop());
    show();
  };
  fill(
    main,
    heading("Locked"),
    empty("This tab has no valid token.", "Open the link that ", code("pinfold web"), " gave. Each run has a new one."),
    el("form.card.filters", { submit }, field("Or paste the link here", input), h("button.primary", "Unlock")),
  );
}

function show() {
  if (location.hash.startsWith("#token=")) {
    keepToken(location.hash.slice(7));
    history.replaceState(null, "", "#/sessions");
  }
  const [, wanted, id = "", query] = location.hash.match(/^#\/(\w+)(?:\/([^?]*))?(?:\?(.*))?$/) ?? [];
  const name = PAGES.has(wanted) ? wanted : "sessions";
  const visit = (current = new Visit(new URLSearchParams(`id=${id}`).get("id"), new URLSearchParams(query)));
  const tab = document.querySelector(`nav a[href="#/${name}"]`);
  document.querySelector("[aria-current]")?.removeAttribute("aria-current");
  tab.setAttribute("aria-current", "page");
  fault.hidden = true;
  visit.every(async () => {
    const overview = await (visit.overview = get("overview"));
    fill(waiting, overview.approvals).hidden = !overview.approvals;
    fill(account, `${overview.user} · ${overview.service ? "service running" : "no service"}`);
    document.title = `${overview.approvals ? `(${overview.approvals}) ` : ""}${tab.firstChild.data.trim()} · Pinfold`;
  }, true);
  fill(main, PAGES.get(name)(visit));
}

addEventListener("hashchange", () => {
  show();
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
});
document.querySelector("#skip").addEventListener("click", () => main.focus());
show();
