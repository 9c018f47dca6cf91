// The part of the URL after `#`, which holds all that a bookmark should bring back.

/** @typedef {Record<string, string | string[] | undefined>} Params */

/** The page's path, such as `queues/7`. */
export const path = () => location.hash.replace(/^#\/?/, "").split("?")[0];

/** @param {string} name */
export const param = (name) => search().get(name) ?? undefined;

/** @param {string} name */
export const params = (name) => search().getAll(name);

/** @param {string} to @param {Params} [changes] @param {URLSearchParams} [query] */
export function href(to, changes = {}, query = new URLSearchParams()) {
  for (const [name, values] of Object.entries(changes)) {
    query.delete(name);
    for (const value of [values ?? []].flat()) query.append(name, value);
  }
  return `#/${to}${query.size ? "?" : ""}${String(query).replaceAll("%2F", "/")}`;
}

/** This page, with some parameters changed. @param {Params} changes */
export const hrefWith = (changes) => href(path(), changes, search());

/** How each page was left. @type {Map<string, {hash: string, scroll: number}>} */
const left = new Map();

/** @param {string} page @param {string} hash */
export const rememberPlace = (page, hash) => left.set(page, { hash, scroll: scrollY });

/** A page with the parameters that it was left with. @param {string} page */
export const hrefBack = (page) => left.get(page)?.hash ?? href(page);

/** Scrolls to where this page was left, if it shows the same. */
export function restorePlace() {
  const place = left.get(path());
  if (place?.hash === location.hash) scrollTo(0, place.scroll);
}

/** Changes parameters, and adds no step to the browser's history. @param {Params} changes */
export const setParams = (changes) => location.replace(hrefWith(changes));

/**
 * The parameter's value if it is a key of `choices`, and otherwise `fallback`.
 *
 * @template {string} Key
 * @param {string} name @param {Record<Key, unknown>} choices @param {NoInfer<Key>} fallback
 */
export function choice(name, choices, fallback) {
  const value = param(name) ?? "";
  return Object.hasOwn(choices, value) ? /** @type {Key} */ (value) : fallback;
}

function search() {
  const start = location.hash.indexOf("?");
  return new URLSearchParams(start < 0 ? "" : location.hash.slice(start));
}
