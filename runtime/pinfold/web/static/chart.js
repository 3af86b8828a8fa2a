// Verdicts over time, as stacked bars.

import { clock, counted, h, number, quiet, svg, tone } from "./dom.js";

const VERDICTS = ["deny", "ask", "allow"]; // from the baseline up, where the rare ones are easiest to compare
const HEIGHT = 110;

const span = (seconds) =>
  seconds >= 86400 ? counted(Math.round(seconds / 86400), "day") : seconds >= 3600 ? counted(seconds / 3600, "hour") : counted(seconds / 60, "minute");

export function chart({ time, step, bars }) {
  const title = h("h2", "Verdicts over time");
  if (!bars.length) return h("div.card", title, quiet(time ? "No decisions in this period." : "Counting, as the log is checked…"));
  const most = Math.max(...bars.map((bar) => bar.allow + bar.ask + bar.deny));
  const total = (verdict) => `${number(bars.reduce((sum, bar) => sum + bar[verdict], 0))} ${verdict}`;
  const minute = (seconds) => clock(seconds).slice(0, -3);
  const width = 100 / bars.length;
  const column = (bar, place) => {
    let y = HEIGHT + 4;
    const pieces = VERDICTS.filter((verdict) => bar[verdict]).map((verdict) => {
      const height = Math.max((HEIGHT * bar[verdict]) / most, 2);
      return svg("rect", { x: `${(place + 0.1) * width}%`, width: `${0.8 * width}%`, y: (y -= height), height, class: tone(verdict) });
    });
    return svg("g", {}, svg("title", {}, `${minute(bar.start)}: ${VERDICTS.map((each) => `${bar[each]} ${each}`).join(", ")}`), pieces);
  };
  return h(
    "div.card.chart",
    h("div.heading", title, h("div.actions", VERDICTS.toReversed().map((each) => h(`span.badge.${tone(each)}`, total(each))))),
    svg("svg", { height: HEIGHT + 5, role: "img", "aria-label": VERDICTS.map(total).join(", ") }, bars.map(column)),
    h("div.axis.quiet", h("span", minute(bars[0].start)), h("span", `${span(step)} a bar; the tallest is ${number(most)}`), h("span", minute(bars.at(-1).start + step))),
  );
}
