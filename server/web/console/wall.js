// Every session, a page at a time. A browser allows six connections to a host, so a preview for
// each tile would starve the page: tiles take turns on a few, and take one picture each time.
import { sleep } from "../visd.js";
import { loadThumbnail, previewPictures, requestJson, sessionPath } from "./api.js";
import { commands } from "./curl.js";
import { byId, byIdAs, html, icon, listCounts, plural, setText } from "./dom.js";

const PAGE_SIZE = 12, CONNECTIONS = 3, ROUND_MS = 500, PICTURE_WAIT_MS = 2000, IDLE_MS = 5000;

class Tile {
  #frames = NaN;
  #advancedMs = -Infinity;
  #illustrated = false;
  #canvas = html("canvas");
  #figure = html("figure", {}, icon("camera"));
  #state = html("span", { className: "pill" }, "Idle");
  #summary = html("p", { className: "muted clipped" }, "No frames yet");

  /** @param {string} id */
  constructor(id) {
    this.id = id;
    const header = html("header", {}, html("h2", { className: "clipped" }, id), this.#state);
    const link = html("a", { className: "card", href: `#/sessions/${id}` });
    link.append(this.#figure, header, this.#summary);
    this.element = html("li", {}, link);
  }

  /** @param {AbortSignal} signal */
  async refresh(signal) {
    const path = sessionPath(this.id);
    /** @type {import("./api.js").Session} */
    const { frames, counts, options } = await requestJson(path, { signal });
    const advanced = frames > this.#frames;
    this.#frames = frames;
    if (advanced) this.#advancedMs = performance.now();
    const tally = listCounts(Object.entries(counts.tracks ?? {}));
    if (frames > 0) setText(this.#summary, plural(frames, "frame") + (tally && ` · ${tally}`));

    const live = performance.now() - this.#advancedMs < IDLE_MS;
    const camera = !live && options.source && await requestJson(`${path}/source`, { signal });
    if (camera && camera.state !== "connected") {
      setText(this.#state, `Camera ${camera.state}`, "bad");
    } else setText(this.#state, live ? "Live" : "Idle", live ? "good" : "idle");
    this.#state.title = camera?.detail ?? "";

    if (tally && !this.#illustrated) await this.#showThumbnails(signal);
    if (advanced) await this.#takePicture(signal);
  }

  /** @param {AbortSignal} signal */
  async #takePicture(signal) {
    const patience = AbortSignal.any([signal, AbortSignal.timeout(PICTURE_WAIT_MS)]);
    for await (const picture of previewPictures(this.id, patience)) {
      this.#canvas.getContext("bitmaprenderer")?.transferFromImageBitmap(picture);
      return this.#figure.replaceChildren(this.#canvas);
    }
  }

  /**
   * A picture comes only with a new frame. Until then, the tracks stand in for it.
   * @param {AbortSignal} signal
   */
  async #showThumbnails(signal) {
    this.#illustrated = true;
    /** @type {{tracks: import("./api.js").Track[]}} */
    const { tracks } = await requestJson(`${sessionPath(this.id)}/tracks`, { signal });
    for (const { track_id, label } of tracks.slice(0, 4)) {
      const image = html("img", { alt: label });
      image.onload = () => this.#canvas.isConnected || this.#figure.append(image);
      loadThumbnail(image, this.id, track_id);
    }
  }
}

/** @type {Map<string, Tile>} */
const tiles = new Map();
/** @type {string[]} Those that led to this page. */
const cursors = [];
/** @type {AbortController | undefined} */
let stopper;

/** @param {string[]} ids In order. Tiles that stay are not moved, and so keep the focus. */
function arrange(ids) {
  for (const [id, tile] of tiles) {
    if (ids.includes(id)) continue;
    tile.element.remove();
    tiles.delete(id);
  }
  ids.forEach((id, i) => {
    if (tiles.has(id)) return;
    const tile = new Tile(id);
    tiles.set(id, tile);
    byId("tiles").insertBefore(tile.element, byId("tiles").children[i] ?? null);
  });
}

/** @param {AbortSignal} signal */
async function refresh(signal) {
  const cursor = cursors.length > 0 ? `&cursor=${encodeURIComponent(`${cursors.at(-1)}`)}` : "";
  /** @type {{sessions: {id: string}[], next: string | null}} */
  const { sessions, next } = await requestJson(`v1/sessions?limit=${PAGE_SIZE}${cursor}`, {
    signal,
  });
  arrange(sessions.map(({ id }) => id));

  const paged = Boolean(next || cursor), empty = sessions.length === 0 && !paged;
  const [back, forth] = ["previous", "next"].map((id) => byIdAs(id, HTMLButtonElement));
  back.hidden = forth.hidden = !paged;
  [back.disabled, forth.disabled] = [!cursor, !next];
  back.onclick = () => start(cursors.slice(0, -1));
  forth.onclick = () => start([...cursors.filter((other) => other !== next), `${next}`]);
  byId("no-sessions").hidden = !empty;
  setText(byId("wall-count"), paged ? `page ${cursors.length + 1}` : `${sessions.length || ""}`);

  const queue = tiles.values(); // shared, so that each tile is taken once
  await Promise.all(Array.from({ length: CONNECTIONS }, async () => {
    // A session may end, or have no picture in time; the next round puts that right.
    for (const tile of queue) await tile.refresh(signal).catch(() => {});
  }));
}

export function stop() {
  stopper?.abort();
}

/** @param {string[]} page The cursors that lead to it. */
export async function start(page = [...cursors]) {
  stop();
  cursors.splice(0, Infinity, ...page);
  const { signal } = stopper = new AbortController();
  while (!signal.aborted) {
    // The header tells of a daemon that is away.
    await Promise.allSettled([document.hidden || refresh(signal), sleep(ROUND_MS)]);
  }
}

setText(byId("first-curl"), commands("door", {}, { route: "frames", file: "frame.jpg" }));
