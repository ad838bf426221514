// Builds elements, and patches what is on screen in place. Strings only ever become text nodes.

/** @type {WeakMap<EventTarget, Record<string, (event: any) => unknown>>} */
const handlers = new WeakMap();

/** Looks the handler up late, so that a patch can swap it. @param {Event} event */
function dispatch(event) {
  handlers.get(/** @type {EventTarget} */ (event.currentTarget))?.[event.type]?.(event);
}

/** @param {Element} element @param {Record<string, (event: any) => unknown>} wanted */
function listen(element, wanted) {
  handlers.set(element, wanted);
  for (const type in wanted) element.addEventListener(type, dispatch);
}

/** @param {Element} element @param {string} name @param {string} value */
function setAttribute(element, name, value) {
  // The CSP refuses the style attribute, but not the object model.
  if (name === "style") /** @type {HTMLElement} */ (element).style.cssText = value;
  else element.setAttribute(name, value);
}

/** @param {Child} child @returns {Node[]} */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (child === null || child === undefined || child === false || child === "") return [];
  return [child instanceof Node ? child : document.createTextNode(String(child))];
}

/** @template {Element} E @param {E} element @param {Json | null} attributes @param {Child[]} children */
function fill(element, attributes, children) {
  /** @type {Record<string, (event: any) => unknown>} */
  const wanted = {};
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value === null || value === undefined || value === false) continue;
    if (name.startsWith("on")) wanted[name.slice(2)] = value;
    else setAttribute(element, name === "key" ? "data-key" : name, value === true ? "" : String(value));
  }
  listen(element, wanted);
  for (const node of nodes(children)) element.append(node);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag @param {Json | null} [attributes] @param {...Child} children
 */
export function h(tag, attributes = null, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** @param {keyof SVGElementTagNameMap} tag @param {Json | null} [attributes] @param {...Child} children */
export function svg(tag, attributes = null, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {Node} node */
const keyOf = (node) => (node instanceof Element ? node.getAttribute("data-key") : null);

/**
 * Makes the parent's children look like these, keeping the nodes that hold focus, scroll and selection.
 * @param {Element} parent @param {Child} children
 */
export function patch(parent, children) {
  const wanted = nodes(children);
  const keys = new Set(wanted.map(keyOf));
  const keyed = new Map();
  /** @type {Node[]} */
  const others = [];
  // Leavers go first: moving a node that stays would take its focus away.
  for (const node of [...parent.childNodes]) {
    const key = keyOf(node);
    if (key === null) others.push(node);
    else if (keys.has(key)) keyed.set(key, node);
    else node.remove();
  }
  const pairs = wanted.map((fresh) => {
    const key = keyOf(fresh);
    const index = key === null ? others.findIndex((node) => node.nodeName === fresh.nodeName) : -1;
    const old = index < 0 ? keyed.get(key) : others.splice(index, 1)[0];
    keyed.delete(key);
    return [old?.nodeName === fresh.nodeName ? old : undefined, fresh];
  });
  const kept = new Set(pairs.map(([old]) => old));
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  let next = parent.firstChild;
  for (const [old, fresh] of pairs) {
    if (old) update(old, fresh);
    if (old && old === next) next = old.nextSibling;
    else parent.insertBefore(old ?? fresh, next);
  }
}

/** @param {Node} old @param {Node} fresh */
function update(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  // The user opens a <details>, and a button is busy until its own action ends.
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open" && name !== "aria-busy") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) setAttribute(old, name, value);
  if (old instanceof HTMLInputElement && old.type === "checkbox") old.checked = fresh.hasAttribute("checked");
  listen(old, handlers.get(fresh) ?? {});
  patch(old, [...fresh.childNodes]);
}

/** Replaces all of the document but its open dialogs. @param {...Node} children */
export function fillBody(...children) {
  for (const node of [...document.body.childNodes]) if (!(node instanceof HTMLDialogElement)) node.remove();
  document.body.prepend(...children);
}
