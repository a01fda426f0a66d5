// The daemon's routes, and the shapes of their replies, beyond what visd.js covers.
import { request, sleep, VisdError } from "../visd.js";

/**
 * @typedef {[number, number]} Point In fractions of the frame.
 * @typedef {{name: string, points: Point[]}} Shape
 * @typedef {"zones" | "lines"} ShapeKind
 * @typedef {Record<string, number>} ByLabel
 *
 * @typedef {object} Options
 * @property {string[] | null} classes
 * @property {number} min_score
 * @property {number} size
 * @property {boolean} unknown
 * @property {Shape[]} zones
 * @property {Shape[]} lines
 * @property {number} ttl_s
 * @property {string | null} source
 *
 * @typedef {object} Counts
 * @property {ByLabel} [tracks]
 * @property {Record<string, ByLabel>} [zones]
 * @property {Record<string, {in: ByLabel, out: ByLabel}>} [lines]
 *
 * @typedef {{id: string, options: Options, frames: number, counts: Counts}} Session
 * @typedef {{track_id: number, label: string, score: number, frames: number,
 *            first_frame: number, last_frame: number, group?: number}} Track
 * @typedef {{type: string} & Record<string, string | number>} Happening A zone's or line's event.
 * @typedef {import("../visd.js").Result &
 *           {started: number[], counts?: Counts, events?: Happening[]}} Result
 */

/** @param {string} id */
export function sessionPath(id) {
  return `v1/sessions/${encodeURIComponent(id)}`;
}

/**
 * Shows a track's picture, if there is one. An <img> could not send the key by itself.
 * @param {HTMLImageElement} image
 * @param {string} id
 * @param {number} trackId
 */
export async function loadThumbnail(image, id, trackId) {
  const jpeg = await request(`${sessionPath(id)}/tracks/${trackId}/thumbnail`)
    .then((reply) => reply.blob()).catch(() => undefined);
  if (!jpeg) return;
  image.addEventListener("load", () => URL.revokeObjectURL(image.src));
  image.src = URL.createObjectURL(jpeg);
}

/**
 * @param {string} path
 * @param {RequestInit} [init]
 */
export async function requestJson(path, init) {
  return (await request(path, init)).json();
}

/**
 * @param {string} id
 * @param {Partial<Options>} options
 * @returns {Promise<Session>}
 */
export function putSession(id, options) {
  return requestJson(sessionPath(id), { method: "PUT", body: JSON.stringify(options) });
}

/**
 * A session whose video is cut off stays busy until its queue is empty.
 * If this fails, it expires.
 * @param {string} id
 */
export async function deleteSession(id) {
  for (let attempt = 0; attempt < 15; attempt++) {
    const reply = await request(sessionPath(id), { method: "DELETE", keepalive: true })
      .catch((/** @type {VisdError} */ error) => error);
    if (reply.status !== 409) return;
    await sleep(1000);
  }
}

/**
 * The chunks of a long reply. A connection that breaks ends it like one that closes.
 * @param {Response} response
 * @param {AbortSignal} signal
 */
async function* chunksOf(response, signal) {
  const reader = response.body?.getReader();
  try {
    while (true) {
      const chunk = await reader?.read().catch(() => undefined);
      signal.throwIfAborted();
      if (!chunk?.value) return;
      yield chunk.value;
    }
  } finally {
    reader?.cancel().catch(() => {});
  }
}

/**
 * The results in the reply to a video. Throws the error that ends a damaged one.
 * @param {Response} response
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<Result>}
 */
export async function* videoResults(response, signal) {
  const decoder = new TextDecoder();
  let rest = "";
  for await (const chunk of chunksOf(response, signal)) {
    const lines = (rest + decoder.decode(chunk, { stream: true })).split("\n");
    rest = lines.pop() ?? "";
    for (const message of lines.map((line) => JSON.parse(line))) {
      if (message.done) return;
      if (message.error) throw new VisdError(message);
      yield message;
    }
  }
  throw new Error("the connection to visd was lost before the end of the video");
}

/**
 * A session's preview. An <img> would show it too, but could neither tell when it ends nor let go
 * of its connection after one picture.
 * @param {string} id
 * @param {AbortSignal} signal
 */
export async function* previewPictures(id, signal) {
  const response = await request(`${sessionPath(id)}/preview`, { signal, cache: "no-store" });
  let bytes = new Uint8Array();
  for await (const chunk of chunksOf(response, signal)) {
    const joined = new Uint8Array(bytes.length + chunk.length);
    joined.set(bytes);
    joined.set(chunk, bytes.length);
    bytes = joined;

    let newest;
    while (true) {
      const head = new TextDecoder("latin1").decode(bytes.subarray(0, 256));
      const match = /^.*?content-length: *(\d+).*?\r\n\r\n/is.exec(head);
      const end = match ? match[0].length + Number(match[1]) : Infinity;
      if (!match || bytes.length < end) break;
      newest = bytes.subarray(match[0].length, end);
      bytes = bytes.subarray(end);
    }
    if (newest) yield await createImageBitmap(new Blob([newest]));
  }
}
