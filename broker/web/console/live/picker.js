// Picks the Live page's topics and filters, which are the URL's `topic` parameters.

import { get } from "../core/api.js";
import { h, redraw } from "../core/dom.js";
import { visible } from "../core/format.js";
import { params, setParams } from "../core/route.js";
import { VERBATIM, iconButton, name } from "../parts/basics.js";
import { icon } from "../parts/icons.js";

/** @import { Paged, Topic } from "../core/types.js" */

/** Limited, since each filter with a wildcard costs one API request in every poll. */
const MAX_FILTERS = 24;

/** @type {string[]} */
let suggestions = [];
/** @type {number | undefined} */
let typing;

/** @param {string} text */
export function isFilter(text) {
  const levels = text.split("/");
  /** @param {string} level @param {number} index */
  const fits = (level, index) =>
    level === "+" || (level === "#" && index === levels.length - 1) || !/[+#\0]/.test(level);
  return text !== "" && levels.every(fits);
}

export function picker() {
  const picked = params("topic");
  const chips = picked.map((filter) => {
    const remove = () => setParams({ topic: picked.filter((other) => other !== filter) });
    return h(
      "span.chip",
      { key: filter, class: !isFilter(filter) && "invalid" },
      name(filter),
      iconButton("close", `Remove ${visible(filter)}`, remove),
    );
  });
  const input = h("input", {
    ...VERBATIM,
    list: "suggestions",
    required: true,
    "aria-label": "Topic or filter",
    placeholder: picked.length ? "Add another" : "All topics. Pick one, or a filter like sensors/#",
    oninput: suggest,
  });
  return h(
    "form.picker",
    { onsubmit: add },
    icon("search"),
    chips,
    input,
    h(
      "datalist",
      { id: "suggestions" },
      suggestions.map((value) => h("option", { value })),
    ),
    h("button.button", {}, "Watch"),
  );
}

/** @param {SubmitEvent & {target: HTMLFormElement}} event */
function add(event) {
  event.preventDefault();
  const input = /** @type {HTMLInputElement} */ (event.target.querySelector("input"));
  // A phone adds a space after a word, and few topics have one there.
  const filter = suggestions.includes(input.value) ? input.value : input.value.trim();
  const topic = [...new Set([...params("topic"), filter])];
  if (!isFilter(filter)) {
    input.setCustomValidity("+ stands for one whole level, and # only for the last: sensors/+/#");
  } else if (topic.length > MAX_FILTERS) {
    input.setCustomValidity(`A view takes ${MAX_FILTERS}. Cover more topics with + or #.`);
  }
  if (!input.reportValidity()) return;
  input.value = "";
  setParams({ topic });
}

/** @param {{target: HTMLInputElement}} event */
function suggest({ target }) {
  target.setCustomValidity("");
  clearTimeout(typing);
  typing = setTimeout(async () => {
    /** @type {Paged<Topic>} */
    const page = await get("topics", { search: target.value, limit: 8 }).catch(() => ({
      items: [],
    }));
    suggestions = page.items.map(({ topic }) => topic);
    redraw();
  }, 200);
}
