// Tables, and the pages of a list from the API.

import { get } from "../core/api.js";
import { h, redraw } from "../core/dom.js";
import { count } from "../core/format.js";
import { refresh } from "../core/poll.js";
import { icon } from "./icons.js";

/** @import { Query } from "../core/api.js" */
/** @import { View } from "../core/dom.js" */
/** @import { Paged } from "../core/types.js" */

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => View} cell
 * @property {"lead" | "wide" | "number" | "buttons"} [kind] On a phone, where a row is a small
 *   card, `lead` heads it and `wide` gets a line to itself.
 */

const PAGE_SIZE = 50;
/** A mouse that has been still for this long is not about to click. */
const HOLD_MS = 30_000;

/** The rows that each table last drew, by their keys. @type {Map<string, Map<string, any>>} */
const drawn = new Map();
let mouseMovedAt = -Infinity;

addEventListener("pointermove", ({ pointerType }) => {
  mouseMovedAt = pointerType === "mouse" ? performance.now() : -Infinity;
});

/** Lets the rows under the mouse move once, since the user has asked for others. */
export function releaseRows() {
  drawn.clear();
  redraw();
}

/**
 * While the mouse is on a table, its rows keep their places. A row that has gone stays, faded, and
 * new ones go at the end.
 *
 * @template Row
 * @param {string} label @param {Row[]} rows @param {(row: Row) => string} key
 * @param {Column<NoInfer<Row>>[]} columns
 */
export function table(label, rows, key, columns) {
  const fresh = new Map(rows.map((row) => [key(row), row]));
  const isHeld =
    performance.now() - mouseMovedAt < HOLD_MS &&
    document.querySelector("tbody:hover")?.parentElement?.getAttribute("aria-label") === label;
  const held = (isHeld && drawn.get(label)) || [];
  // A busy queue would otherwise add a page of rows in every poll.
  const all = new Map([...new Map([...held, ...fresh])].slice(0, rows.length + 2 * PAGE_SIZE));
  drawn.set(label, all);
  const titles = columns.map(({ title, kind }) =>
    h("th", { class: kind }, kind === "buttons" ? h("span.visually-hidden", {}, title) : title),
  );
  /** @param {Row} row */
  const cells = (row) =>
    columns.map(({ title, cell, kind }) =>
      h("td", { class: kind, "data-title": title }, cell(row)),
    );
  return h(
    "table",
    { "aria-label": label, key: label },
    h("thead", {}, h("tr", {}, titles)),
    h(
      "tbody",
      {},
      [...all].map(([key, row]) => h("tr", { key, inert: !fresh.has(key) }, cells(row))),
    ),
  );
}

/**
 * One page of a list, however long the list is.
 *
 * @template Item
 */
export class Listing {
  /** @type {Item[]} */
  items = [];
  /** @type {number | undefined} */
  total;
  /** @type {string | undefined} */
  #next;
  /** Where each page up to this one starts. @type {(string | undefined)[]} */
  #cursors = [undefined];
  #source = "";

  /** Another path or query starts again at the first page. @param {string} path @param {Query} query */
  async load(path, query = {}) {
    const source = JSON.stringify([path, query]);
    if (source !== this.#source) this.#cursors.length = 1;
    const after = this.#cursors.at(-1);
    /** @type {Paged<Item>} */
    const page = await get(path, { ...query, after, limit: PAGE_SIZE });
    ({ items: this.items, next: this.#next, total: this.total } = page);
    this.#source = source;
    if (after !== undefined && !page.items.length && page.next === undefined)
      this.#changePage(false);
  }

  get isEmpty() {
    return !this.items.length && !this.hasPages;
  }

  get hasPages() {
    return this.#cursors.length > 1 || this.#next !== undefined;
  }

  /** @param {number} [total] */
  pager(total = this.total) {
    if (!this.hasPages) return;
    // The earlier pages may have shrunk since, so this cannot say which of the whole list these are.
    const range = `Page ${count(this.#cursors.length)}: ${count(this.items.length)}`;
    /** @param {"previous" | "next"} way @param {string} label @param {boolean} possible */
    const step = (way, label, possible) => {
      // Not `disabled`, which would drop the keyboard's focus at the last page.
      const onclick = () => possible && this.#changePage(way === "next");
      const props = { "aria-label": label, "aria-disabled": !possible, onclick };
      return h("button.icon-button", props, icon(way));
    };
    return h(
      "div.pager",
      {},
      h("span.muted", {}, range, total !== undefined && ` of ${count(total)}`),
      step("previous", "Previous page", this.#cursors.length > 1),
      step("next", "Next page", this.#next !== undefined),
    );
  }

  /** @param {boolean} forward */
  async #changePage(forward) {
    if (!forward) this.#cursors.length = Math.max(this.#cursors.length - 1, 1);
    else if (this.#next !== this.#cursors.at(-1)) this.#cursors.push(this.#next);
    await refresh();
    releaseRows();
  }
}
