// The list of saved dashboards.

import { call, get } from "../core/api.js";
import { h } from "../core/dom.js";
import { counted } from "../core/format.js";
import { isAdmin } from "../core/login.js";
import { href, param } from "../core/route.js";
import { button, heading, name } from "../parts/basics.js";
import { field, openForm } from "../parts/dialog.js";
import { empty } from "../parts/empty.js";
import { icon } from "../parts/icons.js";

/** @import { Dashboard, Page } from "../core/types.js" */

/** @returns {Page<unknown>} */
export function dashboardsPage() {
  /** @type {Dashboard[]} */
  let all = [];

  async function load() {
    all = (await get("dashboards")).items;
    // An account with one dashboard has nothing to choose.
    if (!isAdmin() && all.length === 1) {
      location.replace(href(`dashboards/${all[0].id}`, { wall: param("wall") }));
    }
  }

  function view() {
    const links = all.map(({ id, name: title, tiles }) =>
      h(
        "a.card.board-link",
        { key: id, href: href(`dashboards/${id}`) },
        icon("dashboards"),
        h("div", {}, h("h2", {}, name(title)), h("span.muted", {}, counted(tiles.length, "tile"))),
      ),
    );
    const hint = isAdmin()
      ? "A dashboard has charts, numbers, lamps and switches, for a phone or a wall screen."
      : "No dashboard shows anything that this account may read. The admin can change that.";
    return [
      heading(
        "Dashboards",
        "The readings and switches for the people on site.",
        isAdmin() && button([icon("add"), "New dashboard"], () => openNew(all), "primary"),
      ),
      all.length
        ? h("div.tiles", {}, links)
        : h("div.card", {}, empty("dashboards", "No dashboards yet", hint)),
    ];
  }

  return { title: "Dashboards", load, view };
}

/** @param {Dashboard[]} others */
function openNew(others) {
  const input = h("input", { name: "name", required: true, maxlength: 80, autofocus: true });
  /** @param {Record<string, string>} values */
  const submit = async ({ name }) => {
    const words = name
      .toLowerCase()
      .normalize("NFKD")
      .replace(/\p{M}/gu, "")
      .match(/[a-z\d]+/g);
    const stem = words?.join("-").slice(0, 48) ?? "dashboard";
    let id = stem;
    for (let n = 2; others.some((other) => other.id === id); n++) id = `${stem}-${n}`;
    await call("PUT", `dashboards/${id}`, {}, { name });
    location.assign(href(`dashboards/${id}`, { edit: "1" }));
    return "Made the dashboard.";
  };
  openForm({ title: "New dashboard", body: () => field("Name", input), verb: "Make it", submit });
}
