// The form for the options that people reach for first.
import { requestJson } from "./api.js";
import { byId, byIdAs, html, setText } from "./dom.js";

/** @import { Options } from "./api.js" */

const form = byIdAs("options", HTMLFormElement);
const { classes, min_score, size } = form;

const showScore = () => setText(byId("min-score"), min_score.valueAsNumber.toFixed(2));

/**
 * @param {Options} options
 * @param {(change: Partial<Options>) => void} onChange
 */
export function show(options, onChange) {
  classes.value = options.classes?.join(", ") ?? "";
  min_score.value = options.min_score;
  size.value = options.size;
  showScore();

  classes.onchange = () => {
    const labels = `${classes.value}`.split(",").map((label) => label.trim()).filter(Boolean);
    onChange({ classes: labels.length > 0 ? labels : null });
  };
  min_score.onchange = () => onChange({ min_score: min_score.valueAsNumber });
  size.onchange = () => size.reportValidity() && onChange({ size: size.valueAsNumber });
}

/** Returns the classes too. */
export async function suggestClasses() {
  /** @type {{classes: {label: string, examples?: number}[]}} */
  const known = await requestJson("v1/classes");
  byId("labels").replaceChildren(...known.classes.map(({ label }) => html("option", {}, label)));
  return known.classes;
}

min_score.oninput = showScore;
form.addEventListener("submit", (event) => event.preventDefault());
