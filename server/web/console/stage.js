// The picture and its masks, drawn at the screen's own resolution.
import { draw } from "../visd.js";
import { byId, byIdAs, plural, setText } from "./dom.js";

const MAX_SIDE = 4096;

const canvas = byIdAs("canvas", HTMLCanvasElement);
const picture = new OffscreenCanvas(1, 1); // a copy, since a video moves on and a bitmap is closed

/** @typedef {Parameters<typeof draw>[1]} Scene */

/** @type {Scene | undefined} */
let shown;
/** @type {number | undefined} */
let focus;

function paint() {
  const width = Math.round(canvas.clientWidth * devicePixelRatio);
  const height = Math.round(canvas.clientHeight * devicePixelRatio);
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const unit = devicePixelRatio * Math.min(1, 0.55 + canvas.clientWidth / 1600);
  if (shown) draw(canvas, shown, { picture, focus, unit });
  else canvas.getContext("2d")?.reset();
}

/**
 * @param {Scene} scene
 * @param {CanvasImageSource} [source]
 */
export function show(scene, source) {
  const { width, height, instances } = shown = scene;
  const scale = Math.min(1, MAX_SIDE / Math.max(width, height));
  Object.assign(picture, { width: Math.ceil(width * scale), height: Math.ceil(height * scale) });
  if (source) picture.getContext("2d")?.drawImage(source, 0, 0, picture.width, picture.height);
  byId("stage").style.setProperty("--aspect", `${width / height}`);
  const names = instances.map(({ label, track_id }) => `${label} ${track_id}`);
  canvas.ariaLabel = [plural(names.length, "object"), ...names].join(", ");
  setText(byId("blank"), "");
  paint();
}

/** @param {ImageBitmap} preview It has its overlay already. */
export function showPreview(preview) {
  show({ width: preview.width, height: preview.height, instances: [] }, preview);
  canvas.ariaLabel = "The session's preview";
}

/** @param {string} reason */
export function showBlank(reason) {
  shown = undefined;
  canvas.ariaLabel = "No picture";
  byId("stage").style.removeProperty("--aspect");
  setText(byId("blank"), reason);
  paint();
}

/** @param {number} [trackId] Without one, no track is dimmed. */
export function focusOn(trackId) {
  focus = trackId;
  paint();
}

new ResizeObserver(paint).observe(canvas);
