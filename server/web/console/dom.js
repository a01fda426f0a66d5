// Making and finding elements. Text only ever goes in as text: the page's policy forbids innerHTML.

/** @typedef {"good" | "busy" | "bad" | "idle"} Tone */

/**
 * @template {Element} T
 * @param {string} id
 * @param {new () => T} kind
 */
export function byIdAs(id, kind) {
  const element = document.getElementById(id);
  if (!(element instanceof kind)) throw new TypeError(`#${id} is no ${kind.name}`);
  return element;
}

/** @param {string} id */
export function byId(id) {
  return byIdAs(id, HTMLElement);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {...(Node | string)} children
 */
export function html(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, properties);
  element.append(...children);
  return element;
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {...(Node | string)} children
 */
export function svg(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, `${value}`);
  element.append(...children);
  return element;
}

/** @param {string} name */
export function icon(name) {
  return svg("svg", {}, svg("use", { href: `console/icons.svg#${name}` }));
}

/**
 * Leaves the same text alone, which keeps a selection and spares a screen reader.
 * @param {HTMLElement} element
 * @param {string} text
 * @param {Tone} [tone]
 */
export function setText(element, text, tone) {
  if (element.textContent !== text) element.textContent = text;
  if (tone) element.dataset.tone = tone;
}

/** @param {unknown} error */
export function showProblem(error) {
  byId("problem").hidden = false;
  byId("problem-text").textContent = error instanceof Error ? error.message : `${error}`;
}

export function hideProblem() {
  byId("problem").hidden = true;
}

/**
 * Returns a function that asks for `paint` to run before the next repaint, once however often
 * it is asked.
 * @param {() => void} paint
 */
export function onNextPaint(paint) {
  let asked = 0;
  return () => {
    asked ||= requestAnimationFrame(() => {
      asked = 0;
      paint();
    });
  };
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function plural(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/**
 * Such as "3 person · 1 car", the most common first.
 * @param {Iterable<[string, number]>} byLabel
 */
export function listCounts(byLabel) {
  return [...byLabel].sort((a, b) => b[1] - a[1]).map(([label, n]) => `${n} ${label}`).join(" · ");
}
