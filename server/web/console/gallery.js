// The unknown tracks of the open session, similar ones together, and the classes taught from them.
import { request, sleep } from "../visd.js";
import { loadThumbnail, requestJson, sessionPath } from "./api.js";
import { byId, byIdAs, hideProblem, html, icon, plural, showProblem } from "./dom.js";
import { suggestClasses } from "./options.js";
import { focusOn } from "./stage.js";

/** @import { Options, Track } from "./api.js" */

const POLL_MS = 1000;
const MAX_GROUPS = 12, MAX_PICTURES = 5; // of a group

const finder = byIdAs("find-unknown", HTMLInputElement);
/** @type {Map<number, Group>} */
const groups = new Map();
let session = "", onTaught = () => {};

/** @param {string} label */
const classPath = (label) => `v1/classes/${encodeURIComponent(label)}`;

/**
 * Runs a change to the classes, and shows what has come of it.
 * @param {() => Promise<unknown>} change
 */
async function teach(change) {
  hideProblem();
  const changed = await change().then(() => true, (error) => showProblem(error));
  await Promise.all([showGroups(), showClasses()]).catch(showProblem);
  if (changed) onTaught();
}

class Group {
  /** @type {Map<number, HTMLButtonElement>} By track; a pressed one becomes an example. */
  pictures = new Map();
  #strip = html("div", { className: "strip" });
  #name = html("input", { placeholder: "What is this?", ariaLabel: "Name", required: true });
  #submit = html("button", { className: "primary" }, "Teach");

  constructor() {
    const form = html("form", { className: "row" }, this.#name, this.#submit);
    form.onsubmit = (event) => {
      event.preventDefault();
      teach(() => this.#send(this.#name.value.trim()));
    };
    this.element = html("li", {}, this.#strip, form);
    byId("gallery").append(this.element);
  }

  /** @param {string} label */
  async #send(label) {
    const chosen = [...this.pictures].filter(([, button]) => button.ariaPressed === "true");
    if (chosen.length === 0) throw new Error("Choose at least one of the pictures.");
    this.#submit.disabled = true;
    try {
      for (const [track_id] of chosen) {
        const body = JSON.stringify({ session, track_id });
        await request(`${classPath(label)}/examples`, { method: "POST", body });
      }
      this.#name.value = "";
    } finally {
      this.#submit.disabled = false;
    }
  }

  /** What somebody is typing stays, even if its tracks have gone. */
  get inUse() {
    return this.#name.value !== "" && this.element.contains(document.activeElement);
  }

  /** @param {number[]} ids */
  show(ids) {
    for (const [id, button] of this.pictures) {
      if (ids.includes(id)) continue;
      button.remove();
      this.pictures.delete(id);
    }
    for (const id of ids.filter((id) => !this.pictures.has(id))) {
      const image = html("img", { alt: `unknown ${id}` });
      const button = html("button", { ariaPressed: "true", title: "Use as an example" }, image);
      button.onclick = () => button.ariaPressed = `${button.ariaPressed !== "true"}`;
      button.onpointerenter = button.onfocus = () => focusOn(id);
      button.onpointerleave = button.onblur = () => focusOn();
      loadThumbnail(image, session, id);
      this.pictures.set(id, button);
      this.#strip.append(button);
    }
  }
}

async function showGroups() {
  const asked = session;
  /** @type {{tracks: Track[]}} */
  const { tracks } = finder.checked
    ? await requestJson(`${sessionPath(asked)}/tracks`)
    : { tracks: [] };
  if (asked !== session) return;
  for (const { group } of tracks) {
    if (group && !groups.has(group) && groups.size < MAX_GROUPS) groups.set(group, new Group());
  }
  for (const [id, group] of groups) {
    const ids = tracks.filter((track) => track.group === id).map((track) => track.track_id);
    if (ids.length > 0) {
      group.show(ids.slice(0, MAX_PICTURES));
    } else if (!group.inUse) {
      group.element.remove();
      groups.delete(id);
      focusOn();
    }
  }
}

async function showClasses() {
  const taught = (await suggestClasses()).filter(({ examples }) => examples);
  byId("taught").replaceChildren(...taught.map(({ label, examples = 0 }) => {
    const forget = html(
      "button",
      { className: "icon", ariaLabel: `Forget ${label}` },
      icon("close"),
    );
    forget.onclick = () => {
      if (!confirm(`Forget "${label}" and its ${plural(examples, "example")}, in every session?`)) {
        return;
      }
      teach(() => request(classPath(label), { method: "DELETE" }));
    };
    const count = html("span", { className: "muted" }, plural(examples, "example"));
    return html("li", {}, html("span", { className: "clipped" }, label), count, forget);
  }));
}

/**
 * @param {Options} options
 * @param {(change: Partial<Options>) => void} onChange
 */
export function show(options, onChange) {
  finder.checked = options.unknown;
  finder.onchange = () => onChange({ unknown: finder.checked });
  byId("gallery").dataset.empty = options.unknown
    ? "Objects with no name appear here while they are in view."
    : "Find what the model has no name for, and give it one.";
}

/**
 * @param {string} id The session's.
 * @param {AbortSignal} signal
 * @param {() => void} whenTaught
 */
export async function follow(id, signal, whenTaught) {
  [session, onTaught] = [id, whenTaught];
  groups.clear();
  byId("gallery").replaceChildren();
  showClasses().catch(() => {}); // the source tells of a daemon that is out of reach
  for (; !signal.aborted; await sleep(POLL_MS)) await showGroups().catch(() => {});
}
