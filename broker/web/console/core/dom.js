// Views are functions that return plain descriptions of elements. A redraw changes only what
// differs, so focus, selection and typing survive it. Strings only ever become text nodes or
// attribute values, and nothing here parses markup.

/** @typedef {{[name: string]: unknown, [handler: `on${string}`]: (event: any) => unknown}} Props */
/** @typedef {{tag: string, props: Props, children: View[]}} Tag */
/** @typedef {Tag | string | number | false | null | undefined | Views} View */
/** @typedef {Array<View>} Views */
/** @typedef {{node: Element | Text, props: Props, children: RenderedMap}} Rendered */
/** @typedef {Map<string, Rendered>} RenderedMap */

const SVG = "http://www.w3.org/2000/svg";

/** @type {Set<() => void>} */
const roots = new Set();
let scheduled = false;

/**
 * Describes an element. In a list that changes, give each one a `key`.
 *
 * @param {string} tag A name, then any classes: `button.primary`.
 * @param {Props} [props] Attributes, handlers such as `onclick`, and `style` as an object.
 * @param {...View} children
 * @returns {Tag}
 */
export function h(tag, props = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const all = [...classes, props.class].filter(Boolean).join(" ");
  return { tag: name, props: { ...props, class: all || undefined }, children };
}

/**
 * Draws `view` in `parent`, now and at every redraw.
 *
 * @param {Element} parent
 * @param {() => View} view
 * @returns {() => void} Ends the redrawing.
 */
export function mount(parent, view) {
  /** @type {RenderedMap} */
  let drawn = new Map();
  const draw = () => void (drawn = patch(parent, drawn, [view()]));
  roots.add(draw);
  draw();
  return () => roots.delete(draw);
}

/** Redraws before the next frame. Event handlers do this by themselves. */
export function redraw() {
  if (scheduled) return;
  scheduled = true;
  requestAnimationFrame(redrawNow);
}

export function redrawNow() {
  scheduled = false;
  roots.forEach((draw) => draw());
}

/** @param {Element} parent @param {RenderedMap} before @param {View[]} views */
function patch(parent, before, views) {
  const wanted = flatten(views, "", new Map());
  for (const [key, { node }] of before) if (!wanted.has(key)) node.remove();

  /** @type {RenderedMap} */
  const after = new Map();
  let cursor = parent.firstChild;
  for (const [key, view] of wanted) {
    const kept = before.get(key) ?? { node: create(parent, view), props: {}, children: new Map() };
    if (typeof view !== "string") {
      const element = /** @type {HTMLElement} */ (kept.node);
      kept.children = patch(element, kept.children, view.children);
      update(element, kept.props, view.props);
      kept.props = view.props;
    } else if (kept.node.nodeValue !== view) {
      kept.node.nodeValue = view;
    }
    if (kept.node === cursor) cursor = cursor.nextSibling;
    else parent.insertBefore(kept.node, cursor);
    after.set(key, kept);
  }
  return after;
}

/**
 * Keys each view by its `key`, or else by its index. Empty views keep their index, so a key stays
 * the same when a sibling appears or disappears.
 *
 * @param {View[]} views @param {string} path @param {Map<string, Tag | string>} out
 */
function flatten(views, path, out) {
  views.forEach((view, index) => {
    if (Array.isArray(view)) flatten(view, `${path}${index}.`, out);
    else if (typeof view === "string" || typeof view === "number") out.set(path + index, `${view}`);
    else if (view) out.set(`${path}${view.tag} ${view.props.key ?? `#${index}`}`, view);
  });
  return out;
}

/** @param {Element} parent @param {Tag | string} view */
function create(parent, view) {
  if (typeof view === "string") return new Text();
  const isSvg = view.tag === "svg" || parent.namespaceURI === SVG;
  return isSvg ? document.createElementNS(SVG, view.tag) : document.createElement(view.tag);
}

/** @param {HTMLElement} element @param {Props} before @param {Props} after */
function update(element, before, after) {
  for (const name in { ...before, ...after }) {
    const value = after[name];
    if (value === before[name] || name === "key") continue;
    if (name.startsWith("on")) {
      Reflect.set(element, name, typeof value === "function" ? thenRedraw(value) : null);
    } else if (name === "style") {
      // The content security policy forbids the attribute.
      Object.entries(value ?? {}).forEach(([key, text]) => element.style.setProperty(key, text));
    } else if (name === "value" && element.matches("input, select, textarea")) {
      if (element !== document.activeElement) Reflect.set(element, name, value ?? "");
    } else if (value === undefined || (value === false && !name.startsWith("aria-"))) {
      element.removeAttribute(name);
    } else {
      element.setAttribute(name, String(value));
    }
  }
}

/** @param {Function} handler */
function thenRedraw(handler) {
  return (/** @type {Event} */ event) => {
    Promise.resolve(handler(event)).finally(redraw);
    redraw();
  };
}
