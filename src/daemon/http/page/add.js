// The form that adds live entries, and the preview of how its lines are read.

import { events, loader, post } from "./api.js";
import { change } from "./change.js";
import {
  attempt,
  byId,
  code,
  count,
  element,
  onSubmit,
  plural,
  quiet,
  sentence,
  show,
  submitOnEnter,
} from "./dom.js";
import { effectBadge } from "./entries.js";

/** @typedef {import("./entries.js").Effect & { line: number, entry: string, reach: string }} Line */
/** @typedef {{ line: number, text: string, cause: string }} Fault */
/** @typedef {{ count: number, first: Fault[] }} Faults */
/** @typedef {{ count: number, entries: Line[], unusable: Faults, skipped: Faults, dangerous: Faults }} Preview */

const TYPING_PAUSE_MILLISECONDS = 250;

const form = byId("add", HTMLFormElement);
const text = byId("entry", HTMLTextAreaElement);
const kind = byId("kind", HTMLSelectElement);
const message = byId("add-message", HTMLElement);
const [skip, force, final] = ["skip", "force", "final"].map((id) => byId(id, HTMLInputElement));

/** What both the preview and the change read. */
function lines() {
  return {
    text: text.value,
    as: kind.value,
    field: byId("field", HTMLSelectElement).value || null,
    recipient: byId("entry-recipient", HTMLInputElement).value.trim() || null,
  };
}

/**
 * @param {Faults} faults
 * @param {import("./dom.js").Tone} tone
 * @param {string} title
 */
function drawFaults({ count: total, first }, tone, title) {
  const rows = first.map(({ line, text, cause }) =>
    element("li", {}, `Line ${line}: `, code(text), ": ", ...sentence(cause)),
  );
  const more = total > first.length && quiet(`and ${count(total - first.length)} more`);
  const parts = [element("strong", {}, title), element("ul", {}, ...rows), more];
  return total > 0 && element("div", { className: `message ${tone}` }, ...parts);
}

/** @param {Preview | null} preview */
function draw(preview) {
  byId("skip-label", HTMLElement).hidden = !(preview?.unusable.count && preview.count);
  byId("force-label", HTMLElement).hidden = !preview?.dangerous.count;
  if (!preview) return show(byId("preview", HTMLElement));
  const { count: total, entries, unusable, skipped, dangerous } = preview;
  const rows = entries.map((one) => {
    const effect = effectBadge({ ...one, final: final.checked });
    return element("li", { className: "buttons" }, effect, code(one.entry), quiet(one.reach));
  });
  show(
    byId("preview", HTMLElement),
    drawFaults(unusable, "bad", `${plural(unusable.count, "line", "lines")} cannot be used`),
    drawFaults(dangerous, "warn", plural(dangerous.count, "dangerous entry", "dangerous entries")),
    drawFaults(skipped, "plain", `${plural(skipped.count, "line is", "lines are")} left out`),
    quiet(`Read as ${plural(total, "entry", "entries")}${total > 0 ? ":" : "."}`),
    element("ul", {}, ...rows),
    total > entries.length && quiet(`and ${count(total - entries.length)} more`),
  );
}

/** @returns {Promise<Preview | null>} */
const fetchPreview = async () => (text.value.trim() ? post("v1/entries/preview", lines()) : null);
const loadPreview = loader(fetchPreview, draw);
let timer = 0;

function nameButton() {
  byId("add-button", HTMLElement).textContent = kind.selectedOptions[0].textContent;
}

form.addEventListener("input", ({ target }) => {
  if (target === skip || target === force) return;
  // Consent is given to the lines that were shown, and not to the next ones.
  if (target === text) skip.checked = force.checked = false;
  nameButton();
  clearTimeout(timer);
  timer = setTimeout(() => attempt(message, loadPreview), TYPING_PAUSE_MILLISECONDS);
});
submitOnEnter(text);
events.addEventListener("signed-in", () => attempt(message, loadPreview));

onSubmit(form, message, async () => {
  clearTimeout(timer);
  const request = {
    ...lines(),
    for: byId("lifetime", HTMLSelectElement).value || null,
    note: byId("note", HTMLInputElement).value.trim() || null,
    final: final.checked,
    force: force.checked,
    skip_unusable: skip.checked,
  };
  const preview = await fetchPreview();
  draw(preview);
  if (!preview || (preview.unusable.count > 0 && !skip.checked) || preview.count === 0) {
    throw new Error("Nothing was changed. Correct the lines that cannot be used.");
  }
  if (preview.dangerous.count > 0 && !force.checked) {
    throw new Error("Nothing was changed. Write a narrower entry, or tick “I mean it”.");
  }
  const [{ entry, as }] = preview.entries;
  const effect = { block: " as a block", allow: " as an allow", dunno: "" }[as ?? "dunno"];
  await change(request, preview.count === 1 ? `Saved \`${entry}\`${effect}` : "Saved");
  form.reset();
  kind.value = request.as;
  await loadPreview();
});
