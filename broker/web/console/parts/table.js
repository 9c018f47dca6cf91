// Tables, and the pages of a list from the API.

import { get } from "../core/api.js";
import { h } from "../core/dom.js";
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

/**
 * @template Row
 * @param {string} label @param {Row[]} rows @param {(row: Row) => string} key
 * @param {Column<NoInfer<Row>>[]} columns
 */
export function table(label, rows, key, columns) {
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
      rows.map((row) => h("tr", { key: key(row) }, cells(row))),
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
  /** Where each page up to this one starts. @type {{after?: string, skipped: number}[]} */
  #cursors = [{ skipped: 0 }];
  #source = "";

  /** Another path or query starts again at the first page. @param {string} path @param {Query} query */
  async load(path, query = {}) {
    const source = JSON.stringify([path, query]);
    if (source !== this.#source) this.#cursors.length = 1;
    const { after } = this.#here;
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
    const { skipped } = this.#here;
    const range = `${count(skipped + 1)} to ${count(skipped + this.items.length)}`;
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

  get #here() {
    return this.#cursors[this.#cursors.length - 1];
  }

  /** @param {boolean} forward */
  #changePage(forward) {
    const { after, skipped } = this.#here;
    if (!forward) this.#cursors.length = Math.max(this.#cursors.length - 1, 1);
    else if (this.#next !== after) {
      this.#cursors.push({ after: this.#next, skipped: skipped + this.items.length });
    }
    refresh();
  }
}
