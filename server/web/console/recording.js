// The latest results, kept to replay a video and to be downloaded.
import { byId, byIdAs, html, plural, setText } from "./dom.js";

const MAX_FRAMES = 20_000;

/** @type {import("./api.js").Result[]} */
let results = [];
let name = "", dropped = false;

function render() {
  const frames = `${dropped ? "the last " : ""}${plural(results.length, "frame")}`;
  setText(byId("download-text"), `Download ${frames} as JSON Lines`);
  byIdAs("download", HTMLButtonElement).disabled = results.length === 0;
}

/** @param {string} title */
export function reset(title) {
  [results, name, dropped] = [[], title, false];
  render();
}

/** @param {import("./api.js").Result} result */
export function add(result) {
  if (results.push(result) > MAX_FRAMES) dropped = Boolean(results.shift());
  render();
}

/** @returns {readonly import("./api.js").Result[]} Oldest first. */
export function all() {
  return results;
}

byId("download").onclick = () => {
  const file = new Blob(results.map((result) => `${JSON.stringify(result)}\n`));
  const link = html("a", { href: URL.createObjectURL(file), download: `${name}.jsonl` });
  link.click();
  URL.revokeObjectURL(link.href);
};
