// Plays a video file in step with its results, which may still be arriving. A frame is shown only
// with its own masks, so playback waits for the daemon as it would for a slow download.
import { byId, byIdAs, html, setText } from "./dom.js";
import * as recording from "./recording.js";
import * as stage from "./stage.js";

const SLACK_MS = 2; // containers round their times

const slider = byIdAs("seek", HTMLInputElement);

/** @type {Player | undefined} */
let current;

/** @param {number} ms */
function clock(ms) {
  return `${Math.floor(ms / 60_000)}:${(ms / 1000 % 60).toFixed(1).padStart(4, "0")}`;
}

export class Player {
  #video = html("video", { muted: true, playsInline: true });
  #present;
  #playing = true;
  #complete = false;
  #waiting = false;
  #originMs = NaN;
  #shownMs = NaN;

  /** @param {(result: import("./api.js").Result, picture: HTMLVideoElement) => void} present */
  constructor(present) {
    this.#present = present;
  }

  /**
   * Resolves to whether this browser can play the file.
   * @param {File} file
   * @param {AbortSignal} signal Ends the player.
   */
  async open(file, signal) {
    const video = this.#video;
    video.src = URL.createObjectURL(file);
    video.requestVideoFrameCallback(this.#onFrame);
    signal.addEventListener("abort", () => {
      URL.revokeObjectURL(video.src);
      video.removeAttribute("src");
      video.load();
      current = undefined;
      byId("transport").hidden = true;
    });
    await new Promise((resolve) => video.onloadeddata = video.onerror = video.onemptied = resolve);
    signal.throwIfAborted();
    if (video.videoWidth === 0) return false;
    stage.show({ width: video.videoWidth, height: video.videoHeight, instances: [] }, video);
    video.onended = () => this.#setPlaying(false);
    current = this;
    byId("transport").hidden = false;
    this.#setPlaying(true);
    return true;
  }

  /** @type {VideoFrameRequestCallback} */
  #onFrame = (_, { mediaTime }) => {
    if (Number.isNaN(this.#originMs)) this.#originMs = mediaTime * 1000;
    this.#shownMs = mediaTime * 1000 - this.#originMs;
    this.#video.requestVideoFrameCallback(this.#onFrame);
    this.#advance();
  };

  #advance() {
    if (current !== this) return;
    const results = recording.all(), newest = results.at(-1);
    const known = newest && (this.#complete || newest.time_ms >= this.#shownMs - SLACK_MS);
    const result = known && results.findLast(({ time_ms }) => time_ms <= this.#shownMs + SLACK_MS);
    this.#waiting = !known;
    if (known && this.#playing && !this.#video.ended) this.#video.play().catch(() => {});
    else this.#video.pause();
    if (!result) return;
    slider.value = `${result.frame}`;
    setText(byId("clock"), `${clock(result.time_ms)} / ${clock(newest.time_ms)}`);
    this.#present(result, this.#video);
  }

  /** @param {boolean} playing */
  #setPlaying(playing) {
    this.#playing = playing;
    byId("play").ariaLabel = playing ? "Pause" : "Play";
    const href = `console/icons.svg#${playing ? "pause" : "play"}`;
    byIdAs("play-icon", SVGElement).setAttribute("href", href);
    this.#advance();
  }

  /** @param {boolean} complete Whether no more results will come. */
  noteResults(complete) {
    const results = recording.all();
    this.#complete = complete;
    Object.assign(slider, { min: results[0]?.frame ?? 0, max: results.at(-1)?.frame ?? 0 });
    if (this.#waiting || complete) this.#advance();
  }

  /** @param {number} frame */
  seek(frame) {
    const result = recording.all().find((result) => result.frame >= frame);
    if (!result) return;
    this.#setPlaying(false);
    slider.value = `${frame}`;
    this.#video.currentTime = (this.#originMs + result.time_ms + SLACK_MS) / 1000;
  }

  toggle() {
    if (this.#video.ended || (this.#complete && slider.value === slider.max)) this.seek(0);
    this.#setPlaying(!this.#playing);
  }
}

/** @param {number} frame Shown, if a video is open. */
export function seek(frame) {
  current?.seek(frame);
}

slider.oninput = () => seek(slider.valueAsNumber);
byId("play").onclick = () => current?.toggle();
