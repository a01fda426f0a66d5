// Where the studio's frames come from: an image, a video, the camera or somebody else's session.
import { request, sessionUrl, sleep, track, VisdError } from "../visd.js";
import { previewPictures, requestJson, sessionPath, videoResults } from "./api.js";
import { html, plural } from "./dom.js";
import { Player } from "./player.js";
import * as stage from "./stage.js";
import * as timeline from "./timeline.js";

/** @import { Options, Result } from "./api.js" */

/**
 * @typedef {object} Run One pass of a source through a session.
 * @property {string} id The session's.
 * @property {Partial<Options>} options Those that were chosen, kept up to date.
 * @property {AbortSignal} signal
 * @property {(text: string, tone: import("./dom.js").Tone) => void} report
 * @property {(result: Result, latencyMs?: number) => void} record Takes each result as it comes.
 * @property {(result: Result) => void} pointAt Takes the result that is now on the stage.
 *
 * @typedef {object} Source
 * @property {string} title
 * @property {boolean} live If not, a change of options plays it again in a new session.
 * @property {string} [session] One that exists, and is not the studio's to end.
 * @property {{route: string, file?: string}} call For curl.
 * @property {(run: Run) => Promise<void>} play
 */

/**
 * @param {Run} run
 * @param {Result} result
 * @param {CanvasImageSource} [picture]
 */
function present(run, result, picture) {
  run.signal.throwIfAborted();
  stage.show(result, picture);
  run.pointAt(result);
}

/** @param {Run} run */
async function presentPreview({ id, signal }) {
  for await (const picture of previewPictures(id, signal)) {
    signal.throwIfAborted();
    stage.showPreview(picture);
    picture.close();
  }
}

/**
 * @param {File} file
 * @param {Run} run
 */
async function playImage(file, run) {
  run.report("Segmenting", "busy");
  const [result, picture] = await Promise.all([
    requestJson(`${sessionPath(run.id)}/frames`, {
      method: "POST",
      body: file,
      signal: run.signal,
    }),
    createImageBitmap(file).catch(() => undefined), // the daemon says what is wrong with it
  ]);
  run.record(result);
  present(run, result, picture);
  run.report(result.instances.length > 0 ? "Done" : "Nothing found", "idle");
}

/**
 * @param {File} file
 * @param {Run} run
 */
async function playVideo(file, run) {
  const { id, signal } = run, player = new Player((result, video) => present(run, result, video));
  run.report("Uploading", "busy");
  const playable = await player.open(file, signal);
  if (!playable) {
    stage.showBlank("This browser cannot play the file, so it shows the daemon's preview.");
    presentPreview(run).catch(() => {}); // the upload tells of any failure
  }
  const reply = await request(`${sessionPath(id)}/video`, { method: "POST", body: file, signal });
  const expected = Number(reply.headers.get("Visd-Estimated-Frames"));
  let frames = 0;
  try {
    for await (const result of videoResults(reply, signal)) {
      // The daemon reads a file ahead, so a frame's time in the queue is no delay to anyone.
      run.record(result, result.timing_ms.total - result.timing_ms.queue);
      frames++;
      const progress = frames < expected ? ` ${Math.floor(100 * frames / expected)}%` : "";
      run.report(`Tracking${progress}`, "busy");
      if (playable) player.noteResults(false);
      else run.pointAt(result);
    }
  } finally {
    if (playable && !signal.aborted) player.noteResults(true);
  }
  run.report(`Done: ${plural(frames, "frame")}`, "idle");
}

/**
 * @param {File} file
 * @returns {Source}
 */
export function fromFile(file) {
  const still = file.type.startsWith("image/");
  return {
    title: file.name,
    live: false,
    call: { route: still ? "frames" : "video", file: file.name },
    play: (run) => still ? playImage(file, run) : playVideo(file, run),
  };
}

/** @type {Record<string, string>} */
const CAMERA_PROBLEMS = {
  NotAllowedError: "This page may not use the camera. Allow it in the address bar, and try again.",
  NotFoundError: "No camera was found.",
  NotReadableError: "The camera is in use by another program.",
};

async function openCamera() {
  if (!navigator.mediaDevices) {
    throw new Error("A browser lends its camera only to localhost or HTTPS.");
  }
  try {
    return await navigator.mediaDevices.getUserMedia({
      video: { width: 1280, height: 720, facingMode: "environment" },
    });
  } catch (error) {
    const { name, message } = /** @type {DOMException} */ (error);
    throw new Error(CAMERA_PROBLEMS[name] ?? `The camera cannot be opened: ${message}`);
  }
}

/** @param {Run} run */
async function playCamera(run) {
  run.report("Asking for the camera", "busy");
  const stream = await openCamera(), [camera] = stream.getVideoTracks();
  try {
    const video = html("video", { srcObject: stream, muted: true, playsInline: true });
    await video.play();
    const { id: session, options, signal } = run, onRetry = () => run.report("Reconnecting", "bad");
    for await (const frame of track(video, { session, options, signal, onRetry })) {
      const result = /** @type {Result} */ (frame.result);
      run.record(result, frame.latencyMs);
      present(run, result, frame.picture);
      run.report("Live", "good");
    }
    throw new Error("The camera was disconnected.");
  } finally {
    camera.stop();
  }
}

/** @type {Source} */
export const fromCamera = {
  title: "Camera",
  live: true,
  call: { route: "frames", file: "frame.jpg" },
  play: playCamera,
};

const EVENTS_REFUSED = new VisdError({ status: 0, code: "events", detail: "the events stopped" });

/**
 * Follows a session for as long as its preview lasts.
 * @param {Run} run
 */
async function follow(run) {
  const path = sessionPath(run.id);
  timeline.seed((await requestJson(`${path}/tracks`, { signal: run.signal })).tracks);
  const url = await sessionUrl(run.id, "events?types=frame,source", { signal: run.signal });
  const events = new EventSource(url), refused = new AbortController();
  let idleTimer = 0;
  // It reconnects by itself, but not after a refusal, such as of a token that has expired.
  events.onerror = () => events.readyState === events.CLOSED && refused.abort(EVENTS_REFUSED);
  events.onopen = () => run.report("Idle", "idle");
  events.addEventListener("frame", ({ data }) => {
    const { id: _, type: __, ...result } = JSON.parse(data);
    run.record(result);
    run.pointAt(result);
    run.report("Live", "good");
    clearTimeout(idleTimer);
    idleTimer = setTimeout(() => run.report("Idle", "idle"), 5000);
  });
  events.addEventListener("source", ({ data }) => {
    const { state } = JSON.parse(data);
    clearTimeout(idleTimer);
    run.report(`Camera ${state}`, state === "connected" ? "good" : "bad");
  });
  try {
    await presentPreview({ ...run, signal: AbortSignal.any([run.signal, refused.signal]) });
  } finally {
    events.close();
    clearTimeout(idleTimer);
  }
}

/** @param {Run} run */
async function playSession(run) {
  stage.showBlank("The picture comes with the session's next frame.");
  while (true) {
    try {
      await follow(run);
    } catch (error) {
      if (!(error instanceof VisdError)) throw error;
      if ([404, 410].includes(error.status)) return run.report("Ended", "idle");
      if (!error.passing) throw error;
      run.report("Reconnecting", "bad");
    }
    await sleep(1000, run.signal);
  }
}

/**
 * @param {string} id
 * @returns {Source}
 */
export function fromSession(id) {
  return { title: id, live: true, session: id, call: { route: "events" }, play: playSession };
}
