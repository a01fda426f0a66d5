// What each zone and line has counted, and the latest of their events.
import { byId, html, icon, listCounts, setText } from "./dom.js";

/** @import { ByLabel, Counts, Happening, Options, Result, Shape, ShapeKind } from "./api.js" */

const EVENTS_SHOWN = 3, EVENTS_KEPT = 1000;

/** @type {{kind: ShapeKind, name: string, value: HTMLElement}[]} */
let counters = [];
/** @type {{frame: number, event: Happening}[]} */
let history = [];

/** @param {ByLabel} [byLabel] */
const total = (byLabel = {}) => Object.values(byLabel).reduce((sum, count) => sum + count, 0);

/**
 * A zone's name may be anything, "constructor" too.
 * @template T
 * @param {Record<string, T> | undefined} byName
 * @param {string} name
 */
const lookUp = (byName, name) => byName && Object.hasOwn(byName, name) ? byName[name] : undefined;

/** @param {Happening} event */
function describe({ type, label, track_id, zone, line, direction, dwell_s, count }) {
  const who = `${label} ${track_id}`, seconds = `${Number(dwell_s).toFixed(1)} s`;
  if (type === "line_crossed") return `${who} crossed ${line}, going ${direction}`;
  if (type === "zone_entered") return `${who} entered ${zone}`;
  if (type === "zone_left") return `${who} left ${zone} after ${seconds}`;
  return count ? `${zone} holds ${count}` : `${who} has been in ${zone} for ${seconds}`;
}

/**
 * @param {ShapeKind} kind
 * @param {Shape[]} shapes
 * @param {(change: Partial<Options>) => void} onChange
 */
function createRows(kind, shapes, onChange) {
  const noun = kind.slice(0, -1);
  return shapes.map((shape, i) => {
    const name = html("input", { value: shape.name, ariaLabel: `Name of the ${noun}` });
    const remove = html("button", { className: "icon", ariaLabel: `Remove ${shape.name}` });
    const value = html("span");
    remove.append(icon("close"));
    remove.onclick = () => onChange({ [kind]: shapes.toSpliced(i, 1) });
    name.onchange = () => onChange({ [kind]: shapes.with(i, { ...shape, name: name.value }) });
    counters.push({ kind, name: shape.name, value });
    return html("li", {}, icon(noun), name, value, remove);
  });
}

/**
 * @param {import("./api.js").Session} session
 * @param {(change: Partial<Options>) => void} onChange
 */
export function show({ options: { zones, lines }, counts }, onChange) {
  counters = [];
  const rows = [...createRows("zones", zones, onChange), ...createRows("lines", lines, onChange)];
  const controls = () => [...byId("counters").querySelectorAll("input, button")];
  const focused = controls().findIndex((control) => control === document.activeElement);
  byId("counters").replaceChildren(...rows);
  if (focused >= 0) /** @type {HTMLElement} */ (controls()[focused] ?? byId("add-zone")).focus();
  showCounts(counts);
}

/** @param {Counts} counts */
function showCounts({ zones, lines }) {
  for (const { kind, name, value } of counters) {
    const inside = lookUp(zones, name), crossed = lookUp(lines, name);
    if (kind === "zones") {
      setText(value, `${total(inside)} inside`);
      value.title = listCounts(Object.entries(inside ?? {}));
    } else {
      setText(value, `${total(crossed?.in)} in · ${total(crossed?.out)} out`);
    }
  }
}

export function reset() {
  history = [];
  byId("activity").replaceChildren();
}

/** @param {Result} result */
export function add({ frame, events = [] }) {
  history.push(...events.map((event) => ({ frame, event })));
  history.splice(0, history.length - EVENTS_KEPT);
}

/** @param {Result} result The one on the stage. */
export function pointAt({ frame, counts = {} }) {
  showCounts(counts);
  const latest = history.filter((entry) => entry.frame <= frame).slice(-EVENTS_SHOWN).reverse();
  byId("activity").replaceChildren(...latest.map(({ event }) => {
    const item = html("li", { className: "clipped" });
    setText(item, describe(event), event.type === "zone_alert" ? "bad" : "idle");
    return item;
  }));
}
