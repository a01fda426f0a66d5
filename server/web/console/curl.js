// The commands that do in a shell what the studio is doing.
import { DAEMON } from "../visd.js";
import { sessionPath } from "./api.js";
import { byId, setText } from "./dom.js";
import { isSignedIn } from "./sign-in.js";

/** @param {string} word */
function quote(word) {
  return /^[\w@:/.,=-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

/**
 * @param {string} id
 * @param {object} options
 * @param {{route: string, file?: string}} call What follows, once the session has its options.
 */
export function commands(id, options, { route, file }) {
  const url = DAEMON + sessionPath(id), json = JSON.stringify(options);
  const body = json === "{}" ? "" : ` \\\n  -d ${quote(json)}`;
  // --data-binary reads all of a file into memory, and gives up at a gigabyte.
  const sending = route === "video" ? "-X POST --globoff -T " : "--data-binary @";
  const upload = file ? ` \\\n  ${sending}${quote(file)}` : "";
  const curl = isSignedIn ? 'curl --oauth2-bearer "$VISD_API_KEY"' : "curl";
  const put = file || body ? `${curl} -X PUT ${quote(url)}${body}\n` : "";
  return `${put}${curl} ${route === "frames" ? "" : "-N "}${quote(`${url}/${route}`)}${upload}`;
}

byId("copy").onclick = async () => {
  const text = byId("curl");
  try {
    await navigator.clipboard.writeText(`${text.textContent}\n`);
    setText(byId("copy-text"), "Copied");
  } catch { // there is no clipboard over plain HTTP, but for localhost
    getSelection()?.selectAllChildren(text);
    setText(byId("copy-text"), "Selected");
  }
  setTimeout(() => setText(byId("copy-text"), "Copy curl"), 2000);
};
