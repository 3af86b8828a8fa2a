// Every element is made here, and every string becomes text nodes: nothing is ever parsed as markup.

// Controls, bidirectional marks, odd spaces, and whatever else draws nothing. Newlines and tabs stay.
const HIDDEN = /((?![\n\t ])[\p{Cc}\p{Cf}\p{Cs}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])/u;

export const hasHidden = (text) => HIDDEN.test(text);
export const asText = (value) => (typeof value === "string" ? value : value == null ? "" : JSON.stringify(value));

function spelled(character) {
  const code = character.codePointAt(0);
  const hex = (number, width) => number.toString(16).toUpperCase().padStart(width, "0");
  const mark = document.createElement("mark");
  // U+DC80 to U+DCFF carry bytes that were not UTF-8.
  mark.textContent = code >= 0xdc80 && code <= 0xdcff ? `0x${hex(code - 0xdc00, 2)}` : `U+${hex(code, 4)}`;
  return mark;
}

export function add(parent, ...children) {
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) parent.append(child);
    else if (child != null && child !== false) {
      asText(child).split(HIDDEN).forEach((part, place) => part && parent.append(place % 2 ? spelled(part) : part));
    }
  }
  return parent;
}

export function fill(parent, ...children) {
  parent.replaceChildren();
  return add(parent, children);
}

function dressed(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return add(element, children);
}

/** `name` is a tag with its classes, as "p.note". Only `el` takes attributes, so data cannot be mistaken for them. */
export const h = (name, ...children) => el(name, {}, children);

export function el(name, attributes, ...children) {
  const [tag, ...classes] = name.split(".");
  return dressed(document.createElement(tag), { class: classes.join(" ") || null, ...attributes }, children);
}

export const svg = (tag, attributes, ...children) =>
  dressed(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const TONES = {
  good: "allow ok succeeded finished approved used verified added",
  warn: "ask parked pending partial degraded draining medium waiting changed interrupted modified stopped",
  bad: "deny denied failed crashed lost timed_out high critical frozen isolated killed deleted conflict",
  busy: "running in_progress checking",
};
export const tone = (word) => Object.keys(TONES).find((each) => TONES[each].split(" ").includes(word)) ?? "plain";
export const diffTone = (line) => ({ "+": "good", "-": "bad", "@": "busy" })[line[0]] ?? "same";
export const badge = (word) => h(`span.badge.${tone(word)}`, asText(word).replaceAll("_", " "));

export const code = (text) => h("code", text);
/** One of Pinfold's own messages, which put commands in backticks. */
export const message = (text) => asText(text).split(/`([^`]+)`/).map((part, place) => (place % 2 ? code(part) : part));
export const quiet = (...children) => h("span.quiet", children);
// The first use of toLocaleString loads the browser's locale data, which a page should not wait for.
export const number = (value) =>
  Number.isSafeInteger(value) ? String(value).replace(/\B(?=(\d{3})+$)/g, ",") : Number(value).toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const short = (value, most = 160) => asText(value).slice(0, most) + (asText(value).length > most ? "…" : "");
export const link = (page, id, ...children) =>
  el("a", { href: `#/${page}/${encodeURIComponent(asText(id).toWellFormed())}` }, children.length ? children : code(id));
export const auditLink = (session, label = "Audit records") =>
  el("a", { href: `#/audit?${new URLSearchParams({ session })}` }, label);

export function clock(value) {
  const date = new Date(typeof value === "number" ? value * 1000 : asText(value));
  if (Number.isNaN(date.getTime())) return asText(value);
  const two = (...parts) => parts.map((each) => String(each).padStart(2, "0"));
  const day = two(date.getFullYear(), date.getMonth() + 1, date.getDate()).join("-");
  return `${day} ${two(date.getHours(), date.getMinutes(), date.getSeconds()).join(":")}`;
}
export const when = (value) => h("time", clock(value));

export const heading = (title, about, ...more) =>
  h("div.heading", h("div", h("h1", title), about && h("p.quiet", about)), h("div.actions", more));
export const empty = (title, ...advice) => h("div.empty", h("p", h("strong", title)), h("p.quiet", advice));
export const field = (label, control) => h("label", h("span", label), control);
export const select = (name, choices) =>
  el("select", { name }, choices.map(([value, label]) => el("option", { value }, label ?? value)));
export const json = (value) => h("pre", JSON.stringify(value, null, 2));

/** `draw` gives what it holds, and is called when it is first opened. */
export function folded(key, summary, draw) {
  const toggle = () => element.open && element.childNodes.length === 1 && add(element, draw());
  const element = el("details", { "data-key": key, toggle }, el("summary", { "data-key": `${key} summary` }, summary));
  return element;
}

export const facts = (pairs) =>
  h("dl", Object.entries(pairs).map(([name, value]) => (value || value === 0) ? [h("dt", name), h("dd", value)] : null));

/** The column whose name ends in * takes the spare width. */
export function table(columns, rows) {
  const cell = (value, place) => h(columns[place].endsWith("*") ? "td.wide" : "td", value);
  const head = h("tr", columns.map((name) => el("th", { scope: "col" }, name.replace("*", ""))));
  return h("table", h("thead", head), h("tbody", rows.map((row) => h("tr", row.map(cell)))));
}

/** A button that shows beside itself why its action failed. */
export function action(label, act, kind = "plain") {
  const said = el("span.error", { role: "alert" });
  const click = async () => {
    fill(said);
    try {
      await act();
    } catch (error) {
      fill(said, error.message);
    }
  };
  return [el(`button.${kind}`, { type: "button", click, "data-key": label }, label), said];
}

/** Replaces what `parent` holds, but keeps the focus and whatever was unfolded. */
export function redraw(parent, ...children) {
  const key = (element) => element.dataset.key ?? element.getAttribute("href");
  const focused = parent.contains(document.activeElement) && key(document.activeElement);
  const open = new Set([...parent.querySelectorAll("details[open]")].map(key));
  fill(parent, children);
  for (const each of parent.querySelectorAll("details")) {
    if ((each.open ||= open.has(key(each)))) each.dispatchEvent(new Event("toggle")); // now, or the page would jump
  }
  if (focused) [...parent.querySelectorAll("[data-key], a")].find((each) => key(each) === focused)?.focus();
}
