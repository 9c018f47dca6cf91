// One dashboard. While the admin edits it, each change is saved at once.

import { call, get } from "../core/api.js";
import { h } from "../core/dom.js";
import { visible } from "../core/format.js";
import { isAdmin } from "../core/login.js";
import { href, hrefWith, param } from "../core/route.js";
import { openTileEditor } from "../dashboards/editor.js";
import { tileTitle, tileView } from "../dashboards/tiles.js";
import { seriesKey } from "../live/readings.js";
import { Source, readings } from "../live/source.js";
import {
  backTo,
  button,
  heading,
  iconButton,
  name,
  wallHeading,
  wallLink,
} from "../parts/basics.js";
import { confirm, field, openForm } from "../parts/dialog.js";
import { empty } from "../parts/empty.js";
import { icon } from "../parts/icons.js";
import { range, rangeBar, rangeControls } from "../parts/range.js";
import { attempt } from "../parts/toast.js";

/** @import { Dashboard, Page, Tile } from "../core/types.js" */

const SPAN = "24h";
/** As many as the broker lets a dashboard show. */
const MAX_TOPICS = 360;

/** @param {string} id @returns {Page<unknown>} */
export function dashboardPage(id) {
  const source = new Source(MAX_TOPICS);
  /** @type {Dashboard[]} */
  let all = [];
  const find = () => all.find((dashboard) => dashboard.id === id);

  async function load() {
    all = (await get("dashboards")).items;
    const series = find()?.tiles.flatMap((tile) => tile.series) ?? [];
    readings.pinned = new Set(series.map(({ topic, field }) => seriesKey(topic, field)));
    await source.feed.update([...new Set(series.map(({ topic }) => topic))]);
  }

  function view() {
    const dashboard = find();
    const back = (isAdmin() || all.length > 1 || !dashboard) && backTo("dashboards", "Dashboards");
    if (!dashboard) {
      const why = "It was deleted, or it shows nothing that this login may read.";
      return [
        back,
        heading("Dashboard", ""),
        h("div.card", {}, empty("dashboards", "No such dashboard", why)),
      ];
    }
    const isWall = param("wall") !== undefined;
    const isEditing =
      isAdmin() && !isWall && (param("edit") !== undefined || !dashboard.tiles.length);
    const shown = range(SPAN);
    const hasChart = dashboard.tiles.some((tile) => tile.kind === "chart");
    const edit = h("a.button", { href: hrefWith({ edit: "1" }) }, icon("edit"), "Edit");
    const actions = isEditing
      ? editButtons(() => find() ?? dashboard)
      : [hasChart && rangeControls(SPAN), wallLink(), isAdmin() && edit];
    const seen = new Map();
    const tiles = dashboard.tiles.map((tile, index) => {
      // A tile keeps its element when it is moved, and so the focus.
      const content = JSON.stringify(tile);
      const key = content + seen.set(content, (seen.get(content) ?? 0) + 1).get(content);
      return tileView(tile, key, source, shown, isEditing && tileButtons(dashboard, index));
    });
    const hint = "Add a chart, a large number, a state lamp, a switch or a button.";
    return [
      isWall
        ? wallHeading(name(dashboard.name))
        : [
            back,
            heading(name(dashboard.name), isEditing && "Each change is saved at once.", actions),
          ],
      rangeBar(shown),
      source.warnings(),
      tiles.length
        ? board(dashboard.tiles, tiles)
        : h("div.card", {}, empty("dashboards", "No tiles yet", hint)),
    ];
  }

  return {
    get title() {
      return visible(find()?.name ?? "Dashboard");
    },
    load,
    view,
    leave: () => source.close(),
  };
}

/**
 * Tiles that follow each other share rows, if they are all charts or all small.
 *
 * @param {Tile[]} tiles @param {import("../core/dom.js").View[]} views
 */
function board(tiles, views) {
  const isChart = tiles.map(({ kind }) => kind === "chart");
  const starts = [...tiles.keys()].filter((i) => isChart[i] !== isChart[i - 1]);
  return starts.map((start, i) =>
    h("div.board", { class: isChart[start] && "charts" }, views.slice(start, starts[i + 1])),
  );
}

/** @param {Dashboard} dashboard @param {Partial<Dashboard>} changes @param {string} report */
async function save(dashboard, changes, report) {
  await call("PUT", `dashboards/${dashboard.id}`, {}, { ...dashboard, ...changes });
  return report;
}

/** These changes undo nobody else's, so they go on the latest version. @param {() => Dashboard} latest */
function editButtons(latest) {
  const dashboard = latest();
  const add = () =>
    openTileEditor(undefined, (tile) => {
      location.replace(hrefWith({ edit: "1" }));
      return save(latest(), { tiles: [...latest().tiles, tile] }, "Added the tile.");
    });
  const input = h("input", { name: "name", value: dashboard.name, required: true, maxlength: 80 });
  const rename = () =>
    openForm({
      title: "Rename the dashboard",
      body: () => field("Name", input),
      verb: "Save",
      submit: ({ name }) => save(latest(), { name }, "Renamed the dashboard."),
    });
  const remove = () =>
    confirm(
      "Delete this dashboard?",
      [name(dashboard.name), " is deleted for everyone. Its readings stay."],
      "Delete",
      async () => {
        await call("DELETE", `dashboards/${dashboard.id}`);
        location.replace(href("dashboards"));
        return "Deleted the dashboard.";
      },
    );
  return [
    button([icon("add"), "Add a tile"], add, "primary"),
    button("Rename", rename),
    button("Delete", remove, "danger"),
    dashboard.tiles.length > 0 &&
      h("a.button", { href: hrefWith({ edit: undefined }) }, icon("check"), "Done"),
  ];
}

/** @param {Dashboard} dashboard @param {number} index */
function tileButtons(dashboard, index) {
  const { tiles } = dashboard;
  const title = visible(tileTitle(tiles[index]));
  const others = tiles.toSpliced(index, 1);
  /** @param {number} to */
  const move = (to) => () =>
    to in tiles &&
    attempt(() => save(dashboard, { tiles: others.toSpliced(to, 0, tiles[index]) }, ""));
  const change = () =>
    openTileEditor(tiles[index], (tile) =>
      save(dashboard, { tiles: tiles.with(index, tile) }, "Changed the tile."),
    );
  const remove = () =>
    confirm(
      "Remove this tile?",
      `${title} leaves the dashboard. Its readings stay.`,
      "Remove",
      () => save(dashboard, { tiles: others }, "Removed the tile."),
    );
  return h(
    "div.tile-buttons",
    {},
    iconButton("previous", `Move ${title} earlier`, move(index - 1)),
    iconButton("next", `Move ${title} later`, move(index + 1)),
    iconButton("edit", `Change ${title}`, change),
    iconButton("close", `Remove ${title}`, remove),
  );
}
