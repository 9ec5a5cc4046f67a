// @ts-check
// The table of hosts, and the pools. The daemon sorts, searches and pages.

import { Refusal, api, askForToken, brief, bytes, countdown, counted, drawList, fill, find, findAll, whole } from "./common.js";
import { cost } from "./footprint.js";
import { linkTo, refreshRequests } from "./requests.js";

/**
 * @typedef {{step_seconds: number, attempts: number[], errors: number[]}} HostHistory
 * @typedef {{name: string, kind: string, evidence: string, paths: string[], constraint: string, rate_limit: number,
 *   concurrency_limit: number, in_flight: number, queued: number, pause_seconds: number,
 *   quota_remaining: number | null, quota_reset_seconds: number | null, throttles: number,
 *   stopped_by: string | null}} Budget
 * @typedef {{host: string, budget: string, state: string, constraint: string, explanation: string, rate: number,
 *   rate_limit: number, error_ratio: number, in_flight: number, concurrency_limit: number, queued: number,
 *   pause_seconds: number, tunnelled: boolean, auto_tunnel: string | null,
 *   totals: {pages: number, failures: number, denied: number, gave_up: number} & import("./footprint.js").Totals,
 *   footprint: {waste: {kind: string}[]}, stopped_by: string | null, observed: object | null,
 *   known_service: {name: string, limits: string, source: string, checked: string} | null,
 *   content_signals: string[], crawl_price: string | null, budgets: Budget[], history?: HostHistory}} Host
 * @typedef {{template: string, draw: (row: HTMLElement) => void}} Row
 * @typedef {{in_flight: number, requests: number, errors: number, bytes_received: number}} Traffic
 * @typedef {Traffic & {exit: string, state: string, rest_seconds: number, last_error: string | null}} Exit
 * @typedef {Traffic & {name: string, up: number, paused: number, ejected: number, exits: Exit[]}} Pool
 * @typedef {{degraded: boolean, problem: string | null, connected: number, cut_off: number}} Fleet
 */

const PAGE_SIZE = 50;
const LISTED_EXITS = 20;
const LISTED_BUDGETS = 5;
const REFRESH_MS = 1000;
/** How long rows keep their places after the pointer moves near their buttons, so that a click hits the right host. */
const HOLD_MS = 2000;
const NOTICE_MS = 8000;
const KINDS = new Map([
  ["path", "Path with your own rule"],
  ["service", "Limit that the service publishes"],
  ["quota", "Quota that the site publishes"],
  ["declared", "Quota that you declare"],
  ["part", "Part with a limit of its own"],
  ["group", "Hosts that share one limit"],
  ["server", "Hosts on one server"],
]);

const view = { search: "", sort: "-state", offset: 0 };
/** The hosts that list all their budgets. */
const expanded = new Set();
let [latestRefresh, heldUntil, refreshTimer, noticeTimer] = [0, 0, 0, 0];

/** @param {string} name @param {"pause" | "resume"} action @returns {Promise<void>} */
async function change(name, action) {
  const span = find("#span").value;
  const query = action === "pause" && span ? `?for=${span}` : "";
  try {
    /** @type {Host} */
    const host = (await api(`hosts/${encodeURIComponent(name)}/${action}${query}`, "POST")).body;
    const sharers = host.budget === name ? "" : ` and all of ${host.budget}`;
    const wait = action === "resume" && host.pause_seconds ? ", but the site's own wait stands" : "";
    notify(`${action === "pause" ? "Paused" : "Resumed"} ${name}${sharers}${wait}.`);
    refresh();
  } catch (error) {
    if (!(error instanceof Refusal)) notify(`The proxy did not answer when asked to ${action} ${name}.`);
    else if (error.status !== 401) notify(error.message);
    else if (await askForToken()) await change(name, action);
  }
}

// Drawing

/** @param {SVGElement} plot @param {HostHistory} history */
function drawPlot(plot, { attempts, errors, step_seconds }) {
  const peak = Math.max(...attempts);
  /** @param {number[]} counts */
  const bars = (counts) => counts.map((n, x) => (n ? `M${x} 1h.75v-${Math.max(n / peak, 0.08)}h-.75z` : "")).join("");
  plot.setAttribute("viewBox", `0 0 ${attempts.length} 1`);
  find(".attempts", plot).setAttribute("d", bars(attempts));
  find(".failures", plot).setAttribute("d", bars(errors));
  find("title", plot).textContent = `At most ${brief(peak / step_seconds)} attempts a second`;
}

/** @param {HTMLElement} row @param {string | null} request The one whose response stopped the row's budget. */
function linkToCause(row, request) {
  find(".cause", row).hidden = !request;
  find(".cause", row).href = linkTo({ request: request ?? "" });
}

/** @param {HTMLElement} row @param {Host} host */
function drawHost(row, host) {
  const { pages, failures, denied, gave_up } = host.totals;
  const action = host.state === "blocked" || host.constraint === "operator" ? "resume" : "pause";
  const service = host.known_service;
  const waste = host.footprint.waste.map(({ kind }) => kind);
  const totals = [
    host.tunnelled ? "responses are not seen" : counted(pages, "page"),
    host.auto_tunnel && `tunnelled automatically for ${host.auto_tunnel}`,
    host.observed && "only observed",
    failures && `${whole(failures)} failed`,
    denied && `${whole(denied)} denied`,
    gave_up && `${whole(gave_up)} given up`,
    host.budget !== host.host && `shares ${host.budget}`,
  ];
  fill(row, {
    host: host.host,
    totals: totals.filter(Boolean).join(" · "),
    cost: host.totals.site_requests ? cost(host.totals) : "",
    waste: waste.length ? `Waste: ${waste.join(", ")}` : "",
    wishes: [host.crawl_price && `asked ${host.crawl_price} for a page`, ...host.content_signals].filter(Boolean).join(" · "),
    service: service ? `${service.name}'s published limits` : "",
    state: host.state,
    constraint: host.constraint,
    explanation: host.explanation.replaceAll("`", ""),
    rate: brief(host.rate),
    allowed: host.observed ? "per s" : `/ ${brief(host.rate_limit)} per s`,
    errors: host.tunnelled && !host.error_ratio ? "–" : `${brief(100 * host.error_ratio)}%`,
    "in-flight": whole(host.in_flight),
    window: host.observed ? "" : `/ ${whole(host.concurrency_limit)}`,
    queued: whole(host.queued),
    pause: host.pause_seconds ? countdown(host.pause_seconds) : "",
    action: action === "pause" ? "Pause" : "Resume",
  });
  find(".state", row).dataset.state = host.state;
  find(".host", row).href = find(".waste", row).href = linkTo({ host: host.host });
  find(".waste", row).hidden = waste.length === 0;
  find(".service", row).href = service?.source ?? "";
  find(".service", row).title = service ? `It allows ${service.limits}. Checked ${service.checked}.` : "";
  find(".service", row).hidden = !service;
  linkToCause(row, host.stopped_by);
  find(".why", row).title = host.explanation;
  find(".tunnelled", row).hidden = !host.tunnelled;
  find(".errors", row).dataset.level = host.error_ratio > 0.25 ? "bad" : host.error_ratio > 0.05 ? "warn" : "";
  find("progress", row).value = host.rate / host.rate_limit || 0;
  find("progress", row).hidden = find(".action", row).hidden = Boolean(host.observed);
  find(".action", row).ariaLabel = `${action} ${host.host}`;
  find(".action", row).onclick = () => change(host.host, action);
  if (host.history) drawPlot(find(".plot", row), host.history);
}

/** @param {Budget} budget */
const holdsBack = (budget) => budget.constraint !== "none";

/** @param {HTMLElement} row @param {Host} host @param {Budget} budget */
function drawBudget(row, host, budget) {
  const { name, kind, quota_remaining: left, quota_reset_seconds: reset } = budget;
  const state = budget.pause_seconds ? "paused" : holdsBack(budget) ? "limiting" : "";
  fill(row, {
    owner: `Budget of ${host.host}: `,
    // The row shows the host and the kind already, and `key:none` stands for no credential.
    scope: name.replace(/^(\S+ )?(path|service|quota|part|group|server):| key:none$/g, ""),
    kind: KINDS.get(kind) ?? kind,
    state,
    constraint: holdsBack(budget) ? budget.constraint : "",
    evidence: budget.evidence,
    allowed: `up to ${brief(budget.rate_limit)} per s`,
    quota: left === null ? "" : `${whole(left)} left`,
    reset: reset === null ? "" : `${kind === "declared" ? "more" : "resets"} in ${countdown(reset)}`,
    throttles: budget.throttles ? counted(budget.throttles, "throttle") : "",
    "in-flight": whole(budget.in_flight),
    window: `/ ${whole(budget.concurrency_limit)}`,
    queued: whole(budget.queued),
    pause: budget.pause_seconds ? countdown(budget.pause_seconds) : "",
  });
  linkToCause(row, budget.stopped_by);
  row.classList.toggle("holds", state !== "");
  find(".state", row).dataset.state = state;
  find("th", row).title = kind === "quota" && budget.paths.length ? `${name}\nSeen at ${budget.paths.join(", ")}` : name;
}

/** @param {HTMLElement} row @param {Host} host */
function drawMoreBudgets(row, { host, budgets }) {
  const [button, isExpanded] = [find(".toggle", row), expanded.has(host)];
  fill(row, { toggle: isExpanded ? "Show fewer budgets" : `Show all ${whole(budgets.length)} budgets` });
  button.ariaLabel = `${button.textContent} of ${host}`;
  button.ariaExpanded = `${isExpanded}`;
  button.onclick = () => {
    if (!expanded.delete(host)) expanded.add(host);
    show({ offset: view.offset });
  };
}

/**
 * A host's row, and its budgets' rows. A host can have dozens, so those that hold most back are chosen. They are
 * listed by name, so that they keep their places.
 * @param {Host} host @returns {[string, Row][]}
 */
function rowsOf(host) {
  const ranked = [...host.budgets].sort((a, b) => +holdsBack(b) - +holdsBack(a) || b.queued - a.queued);
  const listed = expanded.has(host.host) ? ranked : ranked.slice(0, LISTED_BUDGETS);
  /** @type {[string, Row][]} */
  const rows = [[host.host, { template: "#host-row", draw: (row) => drawHost(row, host) }]];
  for (const budget of listed.sort((a, b) => a.name.localeCompare(b.name))) {
    rows.push([`${host.host} ${budget.name}`, { template: "#budget-row", draw: (row) => drawBudget(row, host, budget) }]);
  }
  if (ranked.length > LISTED_BUDGETS) {
    rows.push([`${host.host} more`, { template: "#more-budgets-row", draw: (row) => drawMoreBudgets(row, host) }]);
  }
  return rows;
}

/** @param {Host[]} hosts @param {number} total */
function drawHosts(hosts, total) {
  const [rows, isHeld] = [new Map(hosts.flatMap(rowsOf)), performance.now() < heldUntil];
  drawList(find("#hosts"), (row) => row.template, rows, (element, row) => row.draw(element), isHeld);
  const end = view.offset + hosts.length;
  find("#range").textContent = total ? `${whole(view.offset + 1)}–${whole(end)} of ${whole(total)}` : "";
  find("#previous").disabled = view.offset === 0;
  find("#next").disabled = end >= total;
  find("#no-hosts").hidden = total > 0 || view.search !== "";
  find("#no-match").hidden = total > 0 || view.search === "";
}

/** @param {HTMLElement} row @param {Exit} exit */
function drawExit(row, exit) {
  fill(row, {
    exit: exit.exit,
    state: exit.state,
    rest: exit.rest_seconds ? countdown(exit.rest_seconds) : "",
    "in-flight": whole(exit.in_flight),
    requests: whole(exit.requests),
    errors: whole(exit.errors),
    received: bytes(exit.bytes_received),
    "last-error": exit.last_error ?? "",
  });
  find(".state", row).dataset.state = exit.state;
}

/** @param {Pool} pool */
const sizeOf = (pool) => pool.up + pool.paused + pool.ejected;

/** @param {HTMLElement} card @param {Pool} pool */
function drawPool(card, pool) {
  const unlisted = sizeOf(pool) - pool.exits.length;
  fill(card, {
    name: pool.name,
    health: `${whole(pool.up)} of ${whole(sizeOf(pool))} up`,
    traffic: [counted(pool.requests, "request"), counted(pool.errors, "error"), bytes(pool.bytes_received)].join(" · "),
    more: unlisted ? `And ${whole(unlisted)} more, which /api/pools lists.` : "",
  });
  find(".health", card).dataset.state = pool.up === sizeOf(pool) ? "up" : pool.up + pool.paused ? "degraded" : "down";
  drawList(find("tbody", card), "#exit-row", new Map(pool.exits.map((exit) => [exit.exit, exit])), drawExit);
}

/** @param {Fleet | null} fleet */
function drawFleet(fleet) {
  find("#fleet").hidden = !fleet;
  find("#fleet-trouble").hidden = !fleet?.degraded && !fleet?.cut_off;
  if (!fleet) return;
  find("#fleet b").textContent = `${whole(fleet.connected)} / ${whole(fleet.connected + fleet.cut_off)}`;
  find("#fleet-trouble").textContent = fleet.degraded
    ? `The fleet is degraded: this instance keeps to its last share of each host. ${fleet.problem}`
    : `Instances cut off: ${whole(fleet.cut_off)}. Their shares of each host are left to them. ${fleet.problem ?? ""}`;
}

/** @param {Pool[]} pools */
function drawPools(pools) {
  drawList(find("#pools"), "#pool-card", new Map(pools.map((pool) => [pool.name, pool])), drawPool);
  /** @param {(pool: Pool) => number} count */
  const sum = (count) => whole(pools.reduce((total, pool) => total + count(pool), 0));
  find("#exits-up").hidden = pools.length === 0;
  find("#exits-up b").textContent = `${sum((pool) => pool.up)} / ${sum(sizeOf)}`;
}

/** @param {unknown} error Why the last refresh failed, or null. */
function drawConnection(error) {
  const isRefusal = error instanceof Refusal;
  const state = !error ? "live" : isRefusal ? "refused" : "unreachable";
  find("#connection").textContent = find("#connection").dataset.state = state;
  document.title = error ? `politeproxy (${state})` : "politeproxy";
  find("main").classList.toggle("stale", Boolean(error));
  find("#trouble").hidden = !error;
  find("#trouble button").hidden = !isRefusal || error.status !== 403;
  fill(find("#trouble"), {
    reason: isRefusal ? error.message : "The proxy is not answering, so these figures are old. The page keeps trying.",
  });
}

/** @param {string} text */
function notify(text) {
  find("#notice").textContent = text;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (find("#notice").textContent = ""), NOTICE_MS);
}

// Keeping up to date

/** A later call takes over from one that is still waiting, so that an old answer is never drawn over a new one. */
async function refresh() {
  clearTimeout(refreshTimer);
  const [turn, began] = [++latestRefresh, performance.now()];
  /** @param {string} path */
  const read = async (path) => {
    const answer = await api(path);
    if (turn !== latestRefresh) throw new Error("A later refresh took over.");
    return answer;
  };
  try {
    const query = new URLSearchParams({ ...view, offset: `${view.offset}`, limit: `${PAGE_SIZE}`, history: "1" });
    const { body, total } = await read(`hosts?${query}`);
    if (view.offset > 0 && view.offset >= total) {
      return show({ offset: Math.max(0, Math.ceil(total / PAGE_SIZE) - 1) * PAGE_SIZE });
    }
    drawHosts(body, total);
    await refreshRequests();
    drawPools((await read(`pools?exits=${LISTED_EXITS}`)).body);
    drawFleet((await read("fleet")).body);
    for (const tile of findAll("[data-search]")) {
      const count = (await read(`hosts?limit=0&search=${tile.dataset.search}`)).total;
      find("b", tile).textContent = whole(count);
      tile.classList.toggle("some", count > 0);
    }
    drawConnection(null);
  } catch (error) {
    if (turn !== latestRefresh) return;
    drawConnection(error);
  }
  // Each list costs the daemon a walk of every host, so a large table is asked for less often, and a hidden one never.
  const rest = Math.min(Math.max(REFRESH_MS, 4 * (performance.now() - began)), 10 * REFRESH_MS);
  if (!document.hidden) refreshTimer = setTimeout(refresh, rest);
}

/** @param {Partial<typeof view>} changes */
function show(changes) {
  Object.assign(view, { offset: 0 }, changes);
  heldUntil = 0;
  for (const tile of findAll("[data-search]")) tile.ariaPressed = `${tile.dataset.search === view.search}`;
  for (const cell of findAll("[aria-sort]")) cell.ariaSort = null;
  for (const button of findAll("[data-sort]")) {
    const isChosen = [view.sort, reversed(view.sort)].includes(button.dataset.sort ?? "");
    button.classList.toggle("chosen", isChosen);
    if (isChosen) button.parentElement?.setAttribute("aria-sort", view.sort[0] === "-" ? "descending" : "ascending");
  }
  refresh();
}

/** @param {string} sort */
const reversed = (sort) => (sort[0] === "-" ? sort.slice(1) : `-${sort}`);

for (const button of findAll("[data-sort]")) {
  const sort = button.dataset.sort ?? "";
  button.onclick = () => show({ sort: view.sort === sort ? reversed(sort) : sort });
}
for (const tile of findAll("[data-search]")) {
  tile.onclick = () => show({ search: (find("#search").value = tile.dataset.search) });
}
find("#search").oninput = () => show({ search: find("#search").value.trim() });
find("#previous").onclick = () => show({ offset: Math.max(0, view.offset - PAGE_SIZE) });
find("#next").onclick = () => show({ offset: view.offset + PAGE_SIZE });
find("#trouble button").onclick = () => askForToken().then(refresh);
find("#hosts").onpointermove = (/** @type {PointerEvent} */ { target }) => {
  if (target instanceof Element && target.closest("td:last-child")) heldUntil = performance.now() + HOLD_MS;
};
document.addEventListener("visibilitychange", () => document.hidden || refresh());
show({});
