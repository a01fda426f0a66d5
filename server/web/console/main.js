// The page as a whole: which view is shown, the ways to open a source, the keys and the header.
import { sleep, VisdError } from "../visd.js";
import { requestJson } from "./api.js";
import { byId, byIdAs, hideProblem, setText } from "./dom.js";
import { suggestClasses } from "./options.js";
import { askForKey, onlySession, showKey } from "./sign-in.js";
import { fromCamera, fromFile, fromSession } from "./sources.js";
import * as studio from "./studio.js";
import * as wall from "./wall.js";

// ---- Views: #/, #/wall and #/sessions/ID ----

const watchedSession = () => /^#\/sessions\/([\w.-]+)$/.exec(location.hash)?.[1];

function showView() {
  const source = studio.openSource(), watched = watchedSession();
  if (source?.session && !watched) return studio.close(); // which calls this again
  const onWall = location.hash === "#/wall" || Boolean(watched && watched !== studio.openSession());
  byId("wall").hidden = !onWall;
  byId("studio").hidden = onWall || !source;
  byId("welcome").hidden = onWall || Boolean(source);
  byId("to-wall").ariaCurrent = onWall || source?.session ? "page" : null;
  byId("to-studio").ariaCurrent = onWall || source?.session ? null : "page";
  document.title = onWall ? "Sessions · visd" : source ? `${source.title} · visd` : "visd";
  if (onWall) wall.start();
  else wall.stop();
}

function navigate() {
  const watched = watchedSession();
  if (onlySession && watched !== onlySession) location.replace(`#/sessions/${onlySession}`);
  else if (watched && watched !== studio.openSession()) studio.open(fromSession(watched));
  else if (watched && !studio.openSource()?.session) location.replace("#/"); // the studio's own
  else showView();
}

/** @param {import("./sources.js").Source} source */
function openHere(source) {
  if (location.hash.length > "#/".length) history.pushState(null, "", "#/");
  studio.open(source);
}

studio.changes.addEventListener("change", showView);
addEventListener("hashchange", navigate);
byId("close").onclick = () => {
  if (watchedSession()) location.hash = "#/wall";
  studio.close();
};

// ---- Sources ----

/** @param {FileList | null | undefined} files */
function openFirst(files) {
  if (files?.[0]) openHere(fromFile(files[0]));
}

const chooser = byIdAs("file", HTMLInputElement);
byId("choose").onclick = () => chooser.click();
byId("camera").onclick = () => openHere(fromCamera);
chooser.onchange = () => {
  openFirst(chooser.files);
  chooser.value = ""; // or the same file could not be chosen twice
};
addEventListener("paste", (event) => openFirst(event.clipboardData?.files));
for (const type of /** @type {const} */ (["dragover", "dragleave", "drop"])) {
  addEventListener(type, (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") openFirst(event.dataTransfer.files);
  });
}

// ---- Keys ----

/** The control that each key clicks. */
const KEYS = new Map(Object.entries({
  o: "choose",
  c: "camera",
  w: "to-wall",
  s: "to-studio",
  z: "add-zone",
  l: "add-line",
  k: "play",
  escape: "dismiss",
}));

addEventListener("keydown", (event) => {
  const { target, ctrlKey, metaKey, altKey, repeat } = event;
  const typing = target instanceof HTMLInputElement && target.type !== "range";
  const id = KEYS.get(event.key?.toLowerCase()); // autofill sends no key
  if (!id || typing || ctrlKey || metaKey || altKey || repeat) return;
  if (byId("studio").hidden && byId("studio").contains(byId(id))) return;
  byId(id).click();
});

// ---- The header ----

const { style } = document.documentElement;
style.colorScheme = localStorage.getItem("visd-theme") ?? "";
byId("theme").onclick = () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  style.colorScheme = style.colorScheme === "" ? (system === "dark" ? "light" : "dark") : "";
  localStorage.setItem("visd-theme", style.colorScheme);
};
byId("dismiss").onclick = hideProblem;

async function watchDaemon() {
  for (let ready = false;; await sleep(ready ? 5000 : 1000)) {
    try {
      const { model, device, precision, key } = await requestJson("v1/info");
      showKey(key);
      if (!ready && !onlySession) await suggestClasses();
      setText(byId("daemon"), `${model.split("/").at(-1)} · ${device} · ${precision}`, "good");
      ready = true;
    } catch (error) {
      ready = false;
      if (error instanceof VisdError && error.status === 401) {
        studio.close();
        wall.stop();
        setText(byId("daemon"), "Needs a key", "busy");
        return askForKey(error);
      }
      const loading = error instanceof VisdError && error.code === "loading";
      setText(byId("daemon"), loading ? "Loading the model" : "Offline", loading ? "busy" : "bad");
    }
  }
}

navigate();
watchDaemon();
