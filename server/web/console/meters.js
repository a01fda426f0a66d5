// Frame rate, latency and its recent course.
import { byId, byIdAs, setText } from "./dom.js";

const KEPT = 60, RATE_WINDOW_MS = 4000;

/** @type {{atMs: number, latencyMs: number}[]} */
let samples = [];

function render() {
  const last = samples.at(-1);
  const recent = samples.filter(({ atMs }) => last && last.atMs - atMs < RATE_WINDOW_MS);
  const spanMs = last ? last.atMs - recent[0].atMs : 0;
  const latencies = recent.map(({ latencyMs }) => latencyMs).sort((a, b) => a - b);
  setText(byId("rate"), spanMs > 0 ? ((recent.length - 1) * 1000 / spanMs).toFixed(1) : "–");
  setText(byId("latency"), last ? `${latencies[latencies.length >> 1].toFixed()} ms` : "–");

  const ceiling = 1.25 * Math.max(1, ...samples.map(({ latencyMs }) => latencyMs));
  const points = samples.length < 2
    ? []
    : samples.map(({ latencyMs }, i) => `${i / (samples.length - 1)},${1 - latencyMs / ceiling}`);
  byIdAs("spark", SVGElement).setAttribute("points", points.join(" "));
  byIdAs("spark-fill", SVGElement).setAttribute("points", ["1,1", "0,1", ...points].join(" "));
}

/** @param {number} latencyMs */
export function add(latencyMs) {
  samples = [...samples.slice(1 - KEPT), { atMs: performance.now(), latencyMs }];
  render();
}

/** @param {number} [count] */
export function showInView(count) {
  setText(byId("in-view"), `${count ?? "–"}`);
}

export function reset() {
  samples = [];
  showInView();
  render();
}
