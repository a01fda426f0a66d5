// Runs one source through a session, and hands its results to the panels.
import { deleteSession, putSession, requestJson, sessionPath } from "./api.js";
import * as counters from "./counters.js";
import { commands } from "./curl.js";
import { byId, hideProblem, setText, showProblem } from "./dom.js";
import * as gallery from "./gallery.js";
import * as meters from "./meters.js";
import * as form from "./options.js";
import * as recording from "./recording.js";
import * as shapes from "./shapes.js";
import * as stage from "./stage.js";
import * as timeline from "./timeline.js";

/** @import { Options, Session } from "./api.js" */
/** @import { Run, Source } from "./sources.js" */

const LIVE_TIMELINE_FRAMES = 600;
const TTL_S = 600; // for a session that its tab fails to end

/** @type {{source: Source, run: Run, session: Session, stopper: AbortController} | undefined} */
let current;
let lastTicket = 0; // of two sources that are opened at once, the later wins

/** Gets "change" when the studio opens a source or closes it. */
export const changes = new EventTarget();

export const openSource = () => current?.source;
export const openSession = () => current?.run.id;

function showSession() {
  if (!current) return;
  const { source, run: { options: { ttl_s: _, ...chosen } }, session } = current;
  shapes.show(session.options, configure);
  counters.show(session, configure);
  gallery.show(session.options, configure);
  form.show(session.options, configure);
  setText(byId("curl"), commands(source.session ?? "demo", chosen, source.call));
}

/** @param {Partial<Options>} change */
async function configure(change) {
  const target = current;
  if (!target) return;
  const { source, run } = target;
  if (!source.live) return open(source, { ...run.options, ...change });
  try {
    if (source.session) await requestJson(sessionPath(run.id)); // a PUT would revive an ended one
    target.session = await putSession(run.id, change);
    Object.assign(run.options, change);
    hideProblem();
  } catch (error) {
    showProblem(error);
  }
  showSession();
}

/**
 * @param {string} id
 * @param {Partial<Options>} options
 * @param {AbortSignal} signal
 * @returns {Run}
 */
function createRun(id, options, signal) {
  return {
    id,
    options,
    signal,
    report(text, tone) {
      if (!signal.aborted) setText(byId("state"), text, tone);
    },
    record(result, latencyMs = result.timing_ms.total) {
      signal.throwIfAborted();
      recording.add(result);
      timeline.add(result);
      counters.add(result);
      meters.add(latencyMs);
    },
    pointAt(result) {
      timeline.pointAt(result.frame);
      counters.pointAt(result);
      meters.showInView(result.instances.length);
    },
  };
}

function stop() {
  current?.stopper.abort();
  if (current && !current.source.session) deleteSession(current.run.id);
  current = undefined;
}

export function close() {
  lastTicket++;
  stop();
  changes.dispatchEvent(new Event("change"));
}

/**
 * @param {Source} source
 * @param {Session} session
 * @param {Partial<Options>} options
 */
async function play(source, session, options) {
  if (source !== current?.source) {
    stage.showBlank("");
    shapes.cancelDrawing();
  }
  stop();
  const stopper = new AbortController(), run = createRun(session.id, options, stopper.signal);
  current = { source, run, session, stopper };
  setText(byId("title"), source.title);
  run.report("Connecting", "busy");
  recording.reset(source.title);
  timeline.reset(session, source.live ? LIVE_TIMELINE_FRAMES : Infinity);
  counters.reset();
  meters.reset();
  gallery.follow(run.id, run.signal, () => source.live || configure({}));
  changes.dispatchEvent(new Event("change"));
  showSession();
  try {
    await source.play(run);
  } catch (error) {
    if (run.signal.aborted) return;
    showProblem(error);
    if (recording.all().length > 0) run.report("Stopped", "bad");
    else close();
  }
}

/**
 * What is open stays so until the daemon has accepted the options.
 * @param {Source} source
 * @param {Partial<Options>} options
 */
export async function open(source, options = {}) {
  const ticket = ++lastTicket;
  const [random] = crypto.getRandomValues(new Uint32Array(1));
  const id = source.session ?? `studio-${random.toString(36)}`;
  hideProblem();
  try {
    if (!source.session) options.ttl_s = TTL_S;
    const session = await (source.session ? requestJson(sessionPath(id)) : putSession(id, options));
    if (ticket === lastTicket) await play(source, session, options);
    else if (!source.session) deleteSession(id);
  } catch (error) {
    showProblem(error);
    showSession();
    changes.dispatchEvent(new Event("change"));
  }
}

addEventListener("pagehide", close);
