// Verdicts over time, as stacked bars.

import { get } from "./api.js";
import { byId, count, element, quiet, show } from "./dom.js";

/** @typedef {{ at: string, pass: number, block: number, tag: number, unknown: number }} Bar */
/** @typedef {{ step_seconds: number, bars: Bar[] }} Timeline */

/** From the bottom of a bar to its top. */
const SERIES = /** @type {const} */ ([
  { verdict: "block", words: "blocked", tone: "bad" },
  { verdict: "tag", words: "tagged", tone: "warn" },
  { verdict: "unknown", words: "unknown", tone: "plain" },
  { verdict: "pass", words: "passed", tone: "passed" },
]);

const span = byId("span", HTMLSelectElement);

/** @param {Bar} bar */
const clock = (bar) => new Date(bar.at).toLocaleTimeString(undefined, { timeStyle: "short" });

/** @param {Bar} bar */
const height = (bar) => bar.pass + bar.block + bar.tag + bar.unknown;

/**
 * @param {Bar} bar
 * @param {number} highest
 */
function column(bar, highest) {
  const seen = SERIES.filter(({ verdict }) => bar[verdict] > 0);
  const parts = seen.map(({ verdict, tone }) => {
    const part = element("span", { className: tone });
    part.style.height = `${(100 * bar[verdict]) / highest}%`;
    return part;
  });
  const counts = seen.map(({ verdict, words }) => `${count(bar[verdict])} ${words}`);
  return element("div", { title: `${clock(bar)}: ${counts.join(", ") || "none"}` }, ...parts);
}

/** @param {Timeline} timeline */
function draw({ step_seconds, bars }) {
  const totals = SERIES.map(({ verdict, words, tone }) => {
    const total = bars.reduce((sum, bar) => sum + bar[verdict], 0);
    return element("li", { className: tone }, element("strong", {}, count(total)), ` ${words}`);
  });
  const busiest = bars.reduce((best, bar) => (height(bar) > height(best) ? bar : best));
  const highest = height(busiest);
  const step = step_seconds < 60 ? `${step_seconds} s` : `${step_seconds / 60} min`;
  const peak = highest > 0 ? `Peak: ${count(highest)} in ${step}` : "No verdicts in this time";
  const ariaLabel = highest > 0 ? `${peak}, at ${clock(busiest)}` : peak;
  const columns = bars.map((bar) => column(bar, highest));
  const ticks = bars.filter((_, at) => at === 0 || at === bars.length / 2).map(clock);
  show(
    byId("chart", HTMLElement),
    element("ul", { className: "totals" }, ...totals),
    quiet(peak),
    element("div", { className: "bars", role: "img", ariaLabel }, ...columns),
    element("div", { className: "heading" }, ...[...ticks, "now"].map((tick) => quiet(tick))),
  );
}

/** @param {AbortSignal} signal */
export async function loadChart(signal) {
  /** @type {Timeline} */
  const timeline = await get("v1/timeline", { span: span.value }, signal);
  // The daemon counts a tag as a block too, though the mail is delivered.
  for (const bar of timeline.bars) bar.block -= bar.tag;
  draw(timeline);
}
