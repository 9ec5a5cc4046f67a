// @ts-check
// What the crawl costs one host, the waste that it has shown, and the rules that would end its traps.

import { brief, bytes, counted, drawList, fill, find } from "./common.js";

/**
 * @typedef {{section: string, share_of_requests: number, share_of_bytes: number, share_of_seconds: number}} Section
 * @typedef {{kind: string, text: string, example: string | null, deny: string[]}} Waste
 * @typedef {{site_requests: number, site_bytes: number, site_seconds: number}} Totals
 * @typedef {{host: string, totals: Totals, footprint: {sections: Section[], waste: Waste[]}}} Host
 */

const view = find("#footprint");

/** @param {number} share */
const percent = (share) => `${Math.round(share * 100)}%`;

/** @param {Totals} totals */
export const cost = ({ site_requests, site_bytes, site_seconds }) =>
  `${counted(site_requests, "request")} · ${bytes(site_bytes)} · ${brief(site_seconds)} s of the site's time`;

/** @param {HTMLElement} row @param {Section} section */
function drawSection(row, { section, share_of_requests, share_of_bytes, share_of_seconds }) {
  fill(row, { section, requests: percent(share_of_requests), bytes: percent(share_of_bytes), seconds: percent(share_of_seconds) });
}

/** @param {HTMLElement} row @param {Waste} waste @param {string} host */
function drawWaste(row, { kind, text, example, deny }, host) {
  const paths = deny.map((pattern) => `"${pattern}"`).join(", ");
  const rule = deny.length ? `[[hosts]]\nmatch = "${host}"\npath = [${paths}]\ndeny = true\n` : "";
  const sentence = `${text[0].toUpperCase()}${text.slice(1).replaceAll("`", "")}.`;
  fill(row, { kind, text: sentence, example: example ?? "", rule });
  find(".kind", row).dataset.level = rule ? "bad" : "warn";
  find(".cure", row).hidden = !rule;
  find(".copy", row).onclick = () => {
    // A page that is not on this machine gets no clipboard, and the selection then serves.
    getSelection()?.selectAllChildren(find(".rule", row));
    navigator.clipboard?.writeText(rule).catch(() => {});
  };
}

/** @param {Host | null} report */
export function drawFootprint(report) {
  view.hidden = !report?.totals.site_requests;
  if (!report) return;
  const { sections, waste } = report.footprint;
  fill(view, { cost: cost(report.totals) });
  find("table", view).hidden = sections.length === 0;
  drawList(find("tbody", view), "#section-row", new Map(sections.map((one) => [one.section, one])), drawSection);
  const draw = (/** @type {HTMLElement} */ row, /** @type {Waste} */ one) => drawWaste(row, one, report.host);
  drawList(find("ul", view), "#waste-row", new Map(waste.map((one) => [one.kind, one])), draw);
}
