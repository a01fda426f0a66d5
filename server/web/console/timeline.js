// A row for each track, with a bar over the frames in which it was seen.
import { colorOf } from "../visd.js";
import { loadThumbnail } from "./api.js";
import { byId, html, listCounts, onNextPaint, setText, svg } from "./dom.js";
import { seek } from "./player.js";
import { focusOn } from "./stage.js";

const MAX_ROWS = 200;

/** @type {Map<number, Row>} */
const rows = new Map();
/** @type {Map<string, number>} */
let tally = new Map();
let session = "", reach = Infinity, firstFrame = NaN, lastFrame = NaN, playhead = NaN;

class Row {
  /** @type {{from: number, to: number}[]} Frames, both inclusive. */
  spans = [];
  label = "";
  scoreSum = 0;
  sightings = 0;
  #name = html("span", { className: "clipped" });
  #score = html("span", { className: "muted", title: "Mean score" });
  #bar = svg("path");
  #needle = svg("line", { y2: 1, "vector-effect": "non-scaling-stroke" });

  /** @param {number} id */
  constructor(id) {
    this.id = id;
    const thumbnail = html("img", { alt: "" });
    loadThumbnail(thumbnail, session, id);
    const lane = svg("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" });
    lane.append(this.#bar, this.#needle);
    const button = html("button", {}, thumbnail, this.#name, lane, this.#score);
    button.onclick = () => seek(this.spans[0].from);
    button.onpointerenter = button.onfocus = () => focusOn(id);
    button.onpointerleave = button.onblur = () => focusOn();
    this.element = html("li", {}, button);
    this.element.style.setProperty("--track", colorOf(id));
  }

  /**
   * @param {number} start
   * @param {number} length
   */
  render(start, length) {
    const x = (/** @type {number} */ frame) => Math.max(0, (frame - start) / length);
    const bars = this.spans.map(({ from, to }) => `M${x(from)} 0V1H${x(to + 1)}V0z`);
    this.#bar.setAttribute("d", bars.join(""));
    this.#needle.setAttribute("transform", `translate(${playhead < lastFrame ? x(playhead) : 2})`);
    const seen = this.spans.some(({ from, to }) => from <= playhead && playhead <= to);
    this.element.classList.toggle("absent", !seen);
    setText(this.#name, `${this.label} ${this.id}`);
    setText(this.#score, (this.scoreSum / this.sightings).toFixed(2));
  }
}

const startFrame = () => Math.max(firstFrame, lastFrame + 1 - reach);

const render = onNextPaint(() => {
  const start = startFrame();
  for (const row of rows.values()) row.render(start, lastFrame + 1 - start);
  setText(byId("tally"), listCounts(tally));
  setText(byId("span"), lastFrame > start ? `frames ${start} – ${lastFrame}` : "");
});

/** @param {number} id */
function rowOf(id) {
  const known = rows.get(id);
  if (known) return known;
  const row = new Row(id), list = byId("timeline");
  // Like a log, it keeps to its end unless the reader has scrolled away.
  const following = lastFrame >= 0 && list.scrollTop + list.clientHeight >= list.scrollHeight - 1;
  list.append(row.element);
  if (following) list.scrollTop = list.scrollHeight;
  rows.set(id, row);
  return row;
}

/** Forgets what is out of reach, and past MAX_ROWS the oldest tracks that are not in view. */
function prune() {
  for (const row of rows.values()) {
    while (row.spans[0]?.to < startFrame()) row.spans.shift();
    const last = row.spans.at(-1);
    if (!last || (rows.size > MAX_ROWS && last.to < lastFrame)) {
      row.element.remove();
      rows.delete(row.id);
    }
  }
}

function clearRows() {
  rows.clear();
  byId("timeline").replaceChildren();
  firstFrame = lastFrame = NaN;
  focusOn();
}

/**
 * @param {import("./api.js").Session} newSession
 * @param {number} frames How far back it looks.
 */
export function reset({ id, counts }, frames) {
  [session, reach, tally] = [id, frames, new Map(Object.entries(counts.tracks ?? {}))];
  clearRows();
  render();
}

/**
 * Begins with the tracks of a session that is under way.
 * @param {import("./api.js").Track[]} tracks
 */
export function seed(tracks) {
  clearRows();
  if (tracks.length === 0) return;
  for (const track of tracks.toSorted((a, b) => a.track_id - b.track_id)) {
    Object.assign(rowOf(track.track_id), {
      label: track.label,
      spans: [{ from: track.first_frame, to: track.last_frame }],
      scoreSum: track.score * track.frames,
      sightings: track.frames,
    });
  }
  firstFrame = Math.min(...tracks.map((track) => track.first_frame));
  lastFrame = playhead = Math.max(...tracks.map((track) => track.last_frame));
  prune();
  render();
}

/** @param {import("./api.js").Result} result */
export function add({ frame, instances, started }) {
  if (frame < lastFrame) clearRows(); // the camera has restarted
  for (const { track_id = 0, label, score } of instances) {
    const row = rowOf(track_id), span = row.spans.at(-1);
    if (span?.to === lastFrame) span.to = frame;
    else row.spans.push({ from: frame, to: frame });
    row.label = label;
    row.scoreSum += score;
    row.sightings++;
    if (started.includes(track_id)) tally.set(label, (tally.get(label) ?? 0) + 1);
  }
  if (Number.isNaN(firstFrame)) firstFrame = frame;
  lastFrame = frame;
  prune();
  render();
}

/** @param {number} frame The one on the stage. */
export function pointAt(frame) {
  playhead = frame;
  render();
}
