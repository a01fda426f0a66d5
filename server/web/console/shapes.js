// Zones and lines on the picture: showing them, drawing new ones by pointer or keyboard, and
// dragging their corners.
import { byId, byIdAs, setText, svg } from "./dom.js";

/** @import { Options, Point, Shape, ShapeKind } from "./api.js" */

const MAX_POINTS = 32, SNAP_PX = 12;
/** @type {Record<string, Point>} */
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const HINTS = {
  zones: "Click each corner, or use the arrows and Space. Enter finishes.",
  lines: "Click both ends, or use the arrows and Space.",
};

const board = byIdAs("shapes", SVGSVGElement);

/** @type {Record<ShapeKind, Shape[]>} */
let shapes = { zones: [], lines: [] };
/** @type {{kind: ShapeKind, points: Point[], cursor: Point} | undefined} */
let draft;
/** @type {{kind: ShapeKind, point: Point, from: string} | undefined} */
let dragged;
/** @type {(change: Partial<Options>) => void} */
let onChange = () => {};

/** @param {Point} point */
const toPixels = ([x, y]) => [x * board.clientWidth, y * board.clientHeight];
/** @param {number} fraction */
const tidy = (fraction) => Math.round(Math.min(Math.max(fraction, 0), 1) * 1000) / 1000;

/**
 * @param {PointerEvent} event
 * @returns {Point}
 */
function pointOf({ clientX, clientY }) {
  const { x, y, width, height } = board.getBoundingClientRect();
  return [tidy((clientX - x) / width), tidy((clientY - y) / height)];
}

/**
 * @param {Point} a
 * @param {Point} b
 */
function isNear(a, b) {
  return Math.hypot(...toPixels([a[0] - b[0], a[1] - b[1]])) < SNAP_PX;
}

/**
 * The arrow points the way that counts as "in".
 * @param {Point[]} ends
 */
function figureArrow(ends) {
  const [[x0, y0], [x1, y1]] = ends.map(toPixels);
  const degrees = Math.atan2(y1 - y0, x1 - x0) * 180 / Math.PI;
  const transform = `translate(${(x0 + x1) / 2} ${(y0 + y1) / 2}) rotate(${degrees})`;
  return svg("path", { class: "edge", d: "M0 0V20l-5-6 5 6 5-6-5 6", transform });
}

/**
 * @param {ShapeKind} kind
 * @param {Shape} shape
 */
function figure(kind, { name, points }) {
  const corners = points.map(toPixels);
  const tag = kind === "zones" ? "polygon" : "polyline";
  const [x, y] = corners.reduce((top, corner) => corner[1] < top[1] ? corner : top);
  const anchor = ["start", "middle", "end"][Math.min(2, Math.floor(3 * x / board.clientWidth))];
  const group = svg("g", {}, svg(tag, { class: "edge", points: corners.join(" ") }));
  if (kind === "lines" && points.length === 2) group.append(figureArrow(points));
  group.append(...corners.map(([cx, cy]) => svg("circle", { cx, cy, r: 5 })));
  group.append(svg("text", { x, y: y < 28 ? y + 22 : y - 12, "text-anchor": anchor }, name));
  return group;
}

function render() {
  if (board.clientWidth === 0) return;
  board.replaceChildren(
    ...shapes.zones.map((zone) => figure("zones", zone)),
    ...shapes.lines.map((line) => figure("lines", line)),
    ...draft ? [figure(draft.kind, { name: "", points: [...draft.points, draft.cursor] })] : [],
  );
  byIdAs("finish", HTMLButtonElement).disabled = !draft || draft.points.length < 3;
}

/** @param {ShapeKind} [kind] Without one, drawing stops. */
function arm(kind) {
  const previous = draft?.kind;
  draft = kind && { kind, points: [], cursor: [0.5, 0.5] };
  board.classList.toggle("armed", Boolean(kind));
  byId("drawing").hidden = !kind;
  byId("finish").hidden = kind !== "zones";
  setText(byId("hint"), kind ? HINTS[kind] : "");
  if (kind) {
    board.tabIndex = 0;
    board.focus();
  } else {
    if (previous) byId(`add-${previous.slice(0, -1)}`).focus({ preventScroll: true });
    board.removeAttribute("tabindex");
  }
  render();
}

function finish() {
  if (!draft || draft.points.length < (draft.kind === "zones" ? 3 : 2)) return;
  const { kind, points } = draft, names = shapes[kind].map(({ name }) => name);
  let number = 1;
  while (names.includes(`${kind.slice(0, -1)} ${number}`)) number++;
  arm();
  onChange({ [kind]: [...shapes[kind], { name: `${kind.slice(0, -1)} ${number}`, points }] });
}

/**
 * A corner on top of another, such as the first or that of a double click, closes a zone.
 * @param {Point} point
 */
function addPoint(point) {
  if (!draft) return;
  if (draft.points.some((other) => isNear(other, point))) return finish();
  draft.points.push(draft.cursor = point);
  if (draft.points.length === (draft.kind === "lines" ? 2 : MAX_POINTS)) finish();
  render();
}

/** @param {PointerEvent} event */
function cornerAt(event) {
  for (const kind of /** @type {ShapeKind[]} */ (["zones", "lines"])) {
    const corners = shapes[kind].flatMap(({ points }) => points);
    const point = corners.find((corner) => isNear(corner, pointOf(event)));
    if (point) return { kind, point, from: `${point}` };
  }
}

board.addEventListener("pointerdown", (event) => {
  if (draft) return addPoint(pointOf(event));
  dragged = cornerAt(event);
  if (dragged) board.setPointerCapture(event.pointerId);
});

board.addEventListener("pointermove", (event) => {
  if (draft) draft.cursor = pointOf(event);
  else if (dragged) Object.assign(dragged.point, pointOf(event));
  else return void board.classList.toggle("grabbing", Boolean(cornerAt(event)));
  render();
});

board.addEventListener("lostpointercapture", () => {
  if (dragged && `${dragged.point}` !== dragged.from) {
    onChange({ [dragged.kind]: shapes[dragged.kind] });
  }
  dragged = undefined;
});

// Or a finger that drags a corner would scroll the page.
board.addEventListener("touchmove", (event) => dragged && event.preventDefault());

board.addEventListener("keydown", (event) => {
  if (!draft) return;
  const arrow = ARROWS[event.key], step = event.shiftKey ? 0.005 : 0.05, [x, y] = draft.cursor;
  if (arrow) draft.cursor = [tidy(x + arrow[0] * step), tidy(y + arrow[1] * step)];
  else if (event.key === " ") addPoint(draft.cursor);
  else if (event.key === "Enter") finish();
  else if (event.key === "Backspace") draft.points.pop();
  else if (event.key === "Escape") arm();
  else return;
  event.preventDefault();
  render();
});

byId("add-zone").onclick = () => arm("zones");
byId("add-line").onclick = () => arm("lines");
byId("finish").onclick = finish;
byId("cancel").onclick = () => arm();
new ResizeObserver(render).observe(byId("frame"));

/**
 * @param {Options} options
 * @param {typeof onChange} listener
 */
export function show({ zones, lines }, listener) {
  shapes = structuredClone({ zones, lines });
  onChange = listener;
  render();
}

export function cancelDrawing() {
  arm();
}
