// A browser client for visd: it captures frames, tracks them over a WebSocket that reconnects, and
// draws the results. One ES module with no dependencies; docs/console.md is its manual.

/**
 * @typedef {{size: [number, number], counts: string}} Mask COCO's compressed RLE.
 * @typedef {[x: number, y: number, width: number, height: number]} Box
 *
 * @typedef {object} Instance
 * @property {number} [track_id] Absent in a result of /v1/segment.
 * @property {string} label
 * @property {number} score
 * @property {Box} box
 * @property {Mask} [mask]
 * @property {{points: number[], hole: boolean}[]} [polygons]
 *
 * @typedef {object} Result
 * @property {number} frame
 * @property {number} time_ms
 * @property {number} width
 * @property {number} height
 * @property {Instance[]} instances
 * @property {Record<string, number>} timing_ms
 * @property {boolean} [skipped]
 *
 * @typedef {string | (() => string | Promise<string>)} Auth A key or a session token, or a
 *   function that is asked for one each time.
 * @typedef {HTMLVideoElement | HTMLImageElement | HTMLCanvasElement | ImageBitmap} Picture
 */

// ---- Requests ----

/** A refusal. `code` is the daemon's, or "unreachable" with a `status` of 0. */
export class VisdError extends Error {
  /** @param {{status: number, code: string, detail: string}} problem */
  constructor({ status, code, detail }) {
    super(detail);
    this.name = "VisdError";
    this.status = status;
    this.code = code;
  }

  /** Whether the same call may succeed later. */
  get passing() {
    return [0, 429, 502, 503, 504].includes(this.status);
  }
}

/** The daemon that served this module. */
export const DAEMON = new URL(".", import.meta.url).href;

const UNREACHABLE = { status: 0, code: "unreachable", detail: "visd cannot be reached" };

/** @type {Auth} */
let usualAuth = "";

/** @param {Auth} auth For every call that is given none. */
export function signIn(auth) {
  usualAuth = auth;
}

async function secretOf(auth = usualAuth) {
  return typeof auth === "function" ? await auth() : auth;
}

/**
 * The session that a token is for, and undefined for a key.
 * @param {string} secret
 */
export function sessionOfToken(secret) {
  return /^visd1~[^~]+~([^~]+)~/.exec(secret)?.[1];
}

/**
 * Fetches a path such as "v1/info", and throws a VisdError unless it succeeds.
 * @param {string} path
 * @param {RequestInit & {auth?: Auth}} [init]
 */
export async function request(path, init, daemon = DAEMON) {
  const headers = new Headers(init?.headers), secret = await secretOf(init?.auth);
  if (secret) headers.set("Authorization", `Bearer ${secret}`);
  const response = await fetch(new URL(path, daemon), { ...init, headers }).catch((error) => {
    throw init?.signal?.aborted ? error : new VisdError(UNREACHABLE);
  });
  if (response.ok) return response;
  const { status } = response;
  const fromProxy = { status, code: "http", detail: `the server answered ${status}` };
  throw new VisdError({ ...fromProxy, ...await response.json().catch(() => ({})) });
}

/**
 * A URL for what cannot send a header: an EventSource, a WebSocket or an <img>. A key is exchanged
 * for a token, so it never shows in a URL.
 * @param {string} session
 * @param {string} route Such as "preview" or "events?types=frame".
 * @param {{auth?: Auth, signal?: AbortSignal, daemon?: string}} [settings]
 */
export async function sessionUrl(session, route, { auth, signal, daemon = DAEMON } = {}) {
  const path = `v1/sessions/${encodeURIComponent(session)}`;
  const url = new URL(`${path}/${route}`, daemon);
  let secret = await secretOf(auth);
  if (secret && !sessionOfToken(secret)) {
    const reply = await request(`${path}/token`, { method: "POST", auth: secret, signal }, daemon);
    secret = (await reply.json()).token;
  }
  if (secret) url.searchParams.set("token", secret);
  return url;
}

/**
 * Waits, or throws as soon as the signal aborts.
 * @param {number} ms
 * @param {AbortSignal} [signal]
 * @returns {Promise<void>}
 */
export function sleep(ms, signal) {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const abort = () => reject(signal?.reason);
    signal?.addEventListener("abort", abort);
    setTimeout(() => resolve(signal?.removeEventListener("abort", abort)), ms);
  });
}

// ---- Tracking ----

/**
 * Freezes the picture, scaled down to at most `maxSide`, and encodes it.
 * @param {Picture} source
 * @returns {Promise<{picture: ImageBitmap, jpeg: Blob}>}
 */
export async function capture(source, { maxSide = 1280, quality = 0.85 } = {}) {
  const frozen = await createImageBitmap(source);
  const scale = Math.min(1, maxSide / Math.max(frozen.width, frozen.height));
  const canvas = new OffscreenCanvas(
    Math.max(1, Math.round(frozen.width * scale)),
    Math.max(1, Math.round(frozen.height * scale)),
  );
  canvas.getContext("2d")?.drawImage(frozen, 0, 0, canvas.width, canvas.height);
  frozen.close();
  const jpeg = await canvas.convertToBlob({ type: "image/jpeg", quality });
  return { picture: canvas.transferToImageBitmap(), jpeg };
}

/**
 * Asks for a WebSocket's URL as a plain page. Only a request that is otherwise in order gets 426.
 * @param {URL} url
 * @param {AbortSignal} [signal]
 */
async function checkSocket(url, signal) {
  await request(url.href, { auth: "", signal }).catch((error) => {
    if (error.status !== 426) throw error;
  });
}

/** One WebSocket, with one frame on it at a time. */
class Connection {
  /** @type {{resolve: (message: any) => void, reject: (error: Error) => void} | undefined} */
  #waiter;
  #socket;

  /** @param {URL} url */
  constructor(url) {
    this.#socket = new WebSocket(url.href.replace(/^http/, "ws"));
    this.#socket.onopen = () => this.#waiter?.resolve(undefined);
    this.#socket.onclose = () => this.close();
    this.#socket.onmessage = ({ data }) => {
      const message = JSON.parse(data);
      if (message.code) this.#waiter?.reject(new VisdError(message));
      else this.#waiter?.resolve(message);
    };
  }

  /** A link can die without a word, so silence counts as a loss too. */
  #next(timeoutMs = 60_000) {
    const timer = setTimeout(() => this.close(), timeoutMs);
    return new Promise((resolve, reject) => {
      this.#waiter = { resolve, reject };
      if (this.#socket.readyState > WebSocket.OPEN) this.close();
    }).finally(() => clearTimeout(timer));
  }

  /**
   * @param {Blob} image
   * @param {object} parameters
   * @returns {Promise<Result>}
   */
  async exchange(image, parameters) {
    if (this.#socket.readyState === WebSocket.CONNECTING) await this.#next(10_000);
    if (this.#socket.readyState === WebSocket.OPEN) {
      this.#socket.send(JSON.stringify(parameters));
      this.#socket.send(image);
    }
    return this.#next();
  }

  close() {
    this.#socket.close();
    this.#waiter?.reject(new VisdError(UNREACHABLE));
  }
}

/**
 * Resolves once the video shows another frame than the one at `seenTime`, or has ended.
 * requestVideoFrameCallback would not do: it stops for a hidden tab.
 * @param {HTMLVideoElement} video
 * @param {number} seenTime
 * @param {AbortSignal} [signal]
 */
async function nextFrame(video, seenTime, signal) {
  const stale = () => video.readyState < video.HAVE_CURRENT_DATA || video.currentTime === seenTime;
  while (stale() && !video.ended) await sleep(10, signal);
}

/**
 * Tracks a video element until it ends, the signal aborts or the caller leaves the loop. It sends
 * the newest frame whenever the last is answered, so nothing queues. Each result comes with the
 * picture that it describes, which is valid until the next.
 *
 * @param {HTMLVideoElement} video
 * @param {object} settings
 * @param {string} settings.session Created if need be, also after the daemon has lost it.
 * @param {object} [settings.options] The session's; sent again with each reconnection.
 * @param {Auth} [settings.auth] With a token, the session must exist and `options` be left out.
 * @param {number} [settings.maxFps]
 * @param {number} [settings.maxSide]
 * @param {AbortSignal} [settings.signal]
 * @param {(error: VisdError) => void} [settings.onRetry] Hears why a reconnection is coming.
 * @param {string} [settings.daemon]
 * @returns {AsyncGenerator<{result: Result, picture: ImageBitmap, latencyMs: number}>}
 */
export async function* track(video, settings) {
  const { session, options = {}, maxFps = 30, maxSide, signal, onRetry } = settings;
  const { daemon = DAEMON } = settings, path = `v1/sessions/${encodeURIComponent(session)}`;
  /** @type {Connection | undefined} */
  let connection;
  const disconnect = () => {
    connection?.close();
    connection = undefined;
  };
  signal?.addEventListener("abort", disconnect);

  let failures = 0, seenTime = NaN, dueMs = 0;
  try {
    while (true) {
      await sleep(dueMs - performance.now(), signal);
      await nextFrame(video, seenTime, signal);
      if (video.ended) return;
      const startMs = performance.now(), time_ms = Date.now();
      seenTime = video.currentTime;
      dueMs = startMs + 1000 / maxFps;
      const { picture, jpeg } = await capture(video, { maxSide });
      try {
        if (!connection) {
          const auth = await secretOf(settings.auth);
          // A browser hides why a WebSocket was refused, but these requests tell.
          if (!sessionOfToken(auth) || Object.keys(options).length > 0) {
            const body = JSON.stringify(options);
            await request(path, { method: "PUT", body, auth, signal }, daemon);
          }
          const url = await sessionUrl(session, "ws", { auth, signal, daemon });
          if (sessionOfToken(auth)) await checkSocket(url, signal);
          connection = new Connection(url);
        }
        const result = await connection.exchange(jpeg, { time_ms });
        failures = 0;
        if (!result.skipped) yield { result, picture, latencyMs: performance.now() - startMs };
      } catch (error) {
        if (!(error instanceof VisdError) || signal?.aborted) throw error;
        const sessionGone = connection && [404, 410].includes(error.status);
        const renewable = typeof (settings.auth ?? usualAuth) === "function";
        const outdated = renewable && error.code === "token_expired";
        if (!error.passing && !sessionGone && !outdated) throw error;
        disconnect();
        onRetry?.(error);
        const backOffMs = Math.min(250 * 2 ** failures++, 5000);
        dueMs = performance.now() + backOffMs * (0.5 + Math.random() / 2);
      } finally {
        picture.close();
      }
    }
  } catch (error) {
    if (!signal?.aborted) throw error;
  } finally {
    signal?.removeEventListener("abort", disconnect);
    disconnect();
  }
}

// ---- Masks ----

/**
 * The lengths of a mask's runs, which go down the columns and start with the background.
 * @param {Mask} mask
 */
export function decodeRuns({ size: [height, width], counts }) {
  /** @type {number[]} */
  const runs = [];
  let value = 0, weight = 1, total = 0, sound = true;
  for (const character of counts) {
    const group = character.charCodeAt(0) - 48;
    sound &&= group >= 0 && group < 64;
    value += (group & 0x1f) * weight;
    weight *= 32;
    if (group & 0x20) continue;
    if (group & 0x10) value -= weight;
    if (runs.length > 2) value += runs[runs.length - 2];
    sound &&= value >= 0;
    runs.push(value);
    total += value;
    [value, weight] = [0, 1];
  }
  if (!sound || weight > 1 || total !== height * width) {
    throw new RangeError(`the counts are not those of a ${width}x${height} mask`);
  }
  return runs;
}

/**
 * The mask, or its part within `box`, as rows of 0 and 1.
 * @param {Mask} mask
 * @param {Box} [box]
 */
export function decodeMask(mask, box = [0, 0, mask.size[1], mask.size[0]]) {
  const [left, top, width, height] = box, [columnHeight] = mask.size;
  const pixels = new Uint8Array(width * height);
  let at = 0;
  decodeRuns(mask).forEach((run, i) => {
    const end = at + run;
    for (; i % 2 === 1 && at < end; at++) {
      const x = Math.floor(at / columnHeight) - left, y = at % columnHeight - top;
      if (x >= 0 && x < width && y >= 0 && y < height) pixels[y * width + x] = 1;
    }
    at = end;
  });
  return pixels;
}

/**
 * Walks the cracks between a mask and its background, and returns each loop as x, y, x, y, ...
 * @param {Mask} mask
 * @param {Box} box
 */
function traceLoops(mask, [boxLeft, boxTop, boxWidth, boxHeight]) {
  const left = boxLeft - 1, top = boxTop - 1, width = boxWidth + 2; // a rim of background
  const pixels = decodeMask(mask, [left, top, width, boxHeight + 2]);
  // A corner has the index of the pixel to its south-east. Headings are east, south, west, north.
  const steps = [1, width, -1, -width], aheadRight = [0, -1, -width - 1, -width];
  const WALKED = 2, loops = [];
  for (let start = width; start < pixels.length; start++) {
    if (pixels[start] !== 1 || pixels[start - width]) continue;
    const loop = [];
    let corner = start, heading = 0;
    do {
      if (heading === 0) pixels[corner] = WALKED;
      loop.push(left + corner % width, top + Math.floor(corner / width));
      corner += steps[heading];
      if (!pixels[corner + aheadRight[heading]]) heading = (heading + 1) % 4;
      else if (pixels[corner + aheadRight[(heading + 3) % 4]]) heading = (heading + 3) % 4;
    } while (corner !== start || heading !== 0);
    loops.push(loop);
  }
  return loops;
}

/**
 * Averages the staircase out of a loop. A small one is smoothed less, or it would vanish.
 * @param {number[]} loop
 * @param {number} maxRadius
 */
function smoothLoop(loop, maxRadius) {
  const { length } = loop, radius = Math.min(maxRadius, Math.floor(length / 32));
  return loop.map((_, i) => {
    let sum = 0;
    for (let k = -radius; k <= radius; k++) {
      sum += (radius + 1 - Math.abs(k)) * loop[(i + 2 * k + length) % length];
    }
    return sum / (radius + 1) ** 2;
  });
}

/**
 * An instance's smooth outline in the frame's pixels, to be filled with "evenodd". With no mask
 * and no polygons it is the box.
 * @param {Instance} instance
 */
export function outline({ mask, polygons, box }) {
  const path = new Path2D();
  if (!mask && !polygons) path.rect(...box);
  const radius = mask ? Math.max(4, Math.round(Math.min(...mask.size) / 100)) : 0;
  const loops = mask
    ? traceLoops(mask, box).map((loop) => smoothLoop(loop, radius))
    : polygons?.map(({ points }) => points) ?? [];
  for (const loop of loops) {
    path.moveTo(loop[0], loop[1]);
    for (let i = 2; i < loop.length; i += 2) path.lineTo(loop[i], loop[i + 1]);
    path.closePath();
  }
  return path;
}

// ---- Drawing ----

// deno-fmt-ignore
const PALETTE = [
  "#22d3ee", "#ff5c8a", "#facc15", "#a78bfa", "#34e07a", "#ff8a3d", "#4f9dff", "#f069f5", "#b5f23d",
  "#ff5a4f", "#7ff5d5", "#ffb3d1", "#14b8a6", "#ffe9a3", "#7c83ff", "#d9a066", "#b3dcff",
];

/**
 * The colour that the daemon's own overlay gives a track.
 * @param {number} trackId
 */
export function colorOf(trackId) {
  return PALETTE[(trackId - 1) % PALETTE.length];
}

/**
 * Draws a chip above the box. Where that would cover an earlier one, it is the id alone.
 * @param {CanvasRenderingContext2D} context
 * @param {{texts: string[], id: string, color: string, x: number, y: number}} chip
 * @param {number} fontSize
 * @param {Box[]} taken
 */
function drawChip(context, { texts, id, color, x, y }, fontSize, taken) {
  const height = Math.round(fontSize * 1.65), margin = fontSize * 0.5;
  const widthOf = (/** @type {string} */ text) => context.measureText(text).width + 2 * margin;
  const place = (/** @type {string[]} */ parts) => {
    const width = parts.reduce((sum, text) => sum + widthOf(text), 0);
    const left = Math.max(0, Math.min(x - width / 2, context.canvas.width - width));
    return /** @type {Box} */ ([left, Math.max(0, y - height * 1.2), width, height]);
  };
  const [left, top, width] = place(texts);
  const crowded = taken.some(([l, t, w]) =>
    left < l + w && l < left + width && Math.abs(top - t) < height
  );
  const [name, score] = crowded ? [id] : texts, box = place(crowded ? [id] : texts);
  taken.push(box);

  const fillPill = (/** @type {string} */ fill, /** @type {number} */ pillWidth) => {
    context.fillStyle = fill;
    context.beginPath();
    context.roundRect(box[0], top, pillWidth, height, fontSize * 0.45);
    context.fill();
  };
  fillPill("#10131ad9", box[2]);
  fillPill(color, widthOf(name));
  context.fillStyle = "#10131a";
  context.fillText(name, box[0] + margin, top + height * 0.54);
  context.fillStyle = "#fff";
  context.fillText(score ?? "", box[0] + widthOf(name) + margin * 0.8, top + height * 0.54);
}

/**
 * Draws a result over the whole canvas, whatever its size.
 * @param {HTMLCanvasElement} canvas
 * @param {Pick<Result, "width" | "height" | "instances">} result
 * @param {object} [settings]
 * @param {CanvasImageSource} [settings.picture] Drawn first; without it the rest is transparent.
 * @param {number} [settings.focus] A track id; the others are dimmed.
 * @param {number} [settings.unit] Canvas pixels for each pixel of line width and text.
 */
export function draw(canvas, { width, height, instances }, settings = {}) {
  const { picture, focus, unit = Math.max(1, Math.sqrt(canvas.width * canvas.height) / 760) } =
    settings;
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  const scale = new DOMMatrix().scale(canvas.width / width, canvas.height / height);
  const fontSize = 13 * unit;
  context.reset();
  if (picture) context.drawImage(picture, 0, 0, canvas.width, canvas.height);
  context.lineJoin = "round";
  context.textBaseline = "middle";
  context.font = `600 ${fontSize}px Inter, system-ui, sans-serif`;

  const objects = instances.map((instance, i) => ({ instance, id: instance.track_id ?? i + 1 }));
  for (const { instance, id } of objects) {
    const path = new Path2D();
    path.addPath(outline(instance), scale);
    context.globalAlpha = focus && focus !== id ? 0.2 : 1;
    context.fillStyle = `${colorOf(id)}61`;
    context.fill(path, "evenodd");
    context.strokeStyle = "#0004";
    context.lineWidth = 4 * unit;
    context.stroke(path);
    context.strokeStyle = colorOf(id);
    context.lineWidth = 2 * unit;
    context.stroke(path);
  }

  context.globalAlpha = 1;
  /** @type {Box[]} */
  const taken = [];
  for (const { instance: { track_id, label, score, box }, id } of objects) {
    if (focus && focus !== id) continue;
    const { x, y } = scale.transformPoint({ x: box[0] + box[2] / 2, y: box[1] });
    const texts = [track_id ? `${label} ${track_id}` : label, score.toFixed(2)];
    const chip = { texts, id: `${track_id ?? label}`, color: colorOf(id), x, y };
    drawChip(context, chip, fontSize, taken);
  }
}
