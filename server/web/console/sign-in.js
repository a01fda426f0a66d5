// The key or token that the console sends. It is kept for this tab alone, and a change of it loads
// the page afresh, so nothing of one key is ever on the screen under another.
import { sessionOfToken, signIn } from "../visd.js";
import { byId, byIdAs, setText } from "./dom.js";

const STORED = "visd-key";

/** @param {string} secret Empty to sign out. */
function restartWith(secret) {
  sessionStorage.setItem(STORED, secret);
  if (sessionOfToken(secret)) history.replaceState(null, "", "#/"); // out of the history
  location.reload();
}

/** A link may bring a token after its #, which is the part that no server sees. */
function takeLinkedToken() {
  const token = /^#token=([\w.~-]+)$/.exec(location.hash)?.[1];
  if (token && sessionOfToken(token)) restartWith(token);
}

const secret = sessionStorage.getItem(STORED) ?? "";
signIn(secret);

export const isSignedIn = secret !== "";
/** The only one that may be opened, under a token. */
export const onlySession = sessionOfToken(secret);

/** @param {{name: string, read_only: boolean}} key As in /v1/info. */
export function showKey({ name, read_only }) {
  document.body.classList.toggle("watching", read_only || Boolean(onlySession));
  byId("sign-out").title = `Signed in as ${name}`;
}

/** @param {Error} refusal */
export function askForKey(refusal) {
  document.body.classList.add("locked");
  byId("sign-in").hidden = false;
  setText(byId("refusal"), isSignedIn ? refusal.message : "");
  byId("secret").focus();
}

document.body.classList.toggle("one-session", Boolean(onlySession));
byId("sign-out").hidden = !isSignedIn;
byId("sign-out").onclick = () => restartWith("");
byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  restartWith(byIdAs("secret", HTMLInputElement).value.trim());
};
addEventListener("hashchange", takeLinkedToken);
takeLinkedToken();
