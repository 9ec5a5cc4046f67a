// @ts-check
// Recent requests, and each one's waits and attempts. The address after `#` says which, so that a view can be linked to.

import { Refusal, api, askForToken, brief, countdown, counted, drawList, fill, find, findAll, whole } from "./common.js";
import { drawFootprint } from "./footprint.js";

/**
 * @typedef {{before_attempt: number, cause: string, seconds: number, budget: string | null, caused_by: string | null,
 *   ongoing: boolean}} Wait
 * @typedef {{number: number, exit: string | null, status: number | null, kind: string | null, error: string | null,
 *   seconds: number, headers: Record<string, string>, effects: {text: string}[]}} Attempt
 * @typedef {{id: string, time: string, method: string, host: string, url: string, own: boolean, state: string,
 *   status: number | null, reason: string | null, explanation: string | null, cache: string | null, seconds: number,
 *   waited_seconds: number, waits: Wait[], attempts: Attempt[], findings: string[]}} Trace
 * @typedef {{totals: {held_seconds: Record<string, number>, findings?: Record<string, number>},
 *   observed: {evidence: string, disallowed_paths: string[]} | null}} Host
 * @typedef {{text: string, headers?: string, effects?: string, cause?: string | null}} Step
 */

const LISTED_REQUESTS = 50;
const FINDINGS = new Map([
  ["throttled", "refused with 429 or the like"],
  ["blocked", "blocked"],
  ["early", "sent into a Retry-After"],
  ["disallowed", "against robots.txt"],
  ["repeated", "fetched twice"],
]);

const panel = find("#requests");
/** The requests that are listed. One that is being read stays, even when newer ones have taken its place. */
let listed = /** @type {Map<string, Trace>} */ (new Map());

/** @param {Record<string, string>} view */
export const linkTo = (view) => `#${new URLSearchParams(view)}`;

/** @param {number} seconds */
const span = (seconds) => (seconds < 1 ? `${Math.round(seconds * 1000)} ms` : seconds < 60 ? `${brief(seconds)} s` : countdown(seconds));

/** @param {Wait} wait @param {Trace} request @returns {Step} */
function waitStep({ cause, seconds, budget, caused_by, ongoing }, request) {
  const place = budget && budget !== request.host ? ` in ${budget}` : "";
  const text = `${ongoing ? "Has waited" : "Waited"} ${span(seconds)} for ${cause}${place}`;
  return { text, cause: caused_by === request.id ? null : caused_by };
}

/** @param {Attempt} attempt @returns {Step} */
function attemptStep({ number, exit, status, kind, error, seconds, headers, effects }) {
  const outcome = kind ? `${[status, kind].filter(Boolean).join(" ")} in` : "no answer yet after";
  return {
    text: `Attempt ${number}${exit ? ` through ${exit}` : ""}: ${outcome} ${span(seconds)}${error ? `. ${error}` : ""}`,
    headers: Object.entries(headers).map(([name, value]) => `${name}: ${value}`).join("\n"),
    effects: effects.map(({ text }) => `This ${text}.`).join("\n"),
  };
}

/** @param {Trace} request @returns {Step[]} */
function stepsOf(request) {
  const waits = request.waits.map((wait) => ({ place: wait.before_attempt - 0.5, step: waitStep(wait, request) }));
  const attempts = request.attempts.map((attempt) => ({ place: attempt.number, step: attemptStep(attempt) }));
  return [...waits, ...attempts].sort((a, b) => a.place - b.place).map(({ step }) => step);
}

/** @param {HTMLElement} row @param {Step} step */
function drawStep(row, { text, headers = "", effects = "", cause }) {
  fill(row, { text, headers, effects });
  find(".cause", row).hidden = !cause;
  find(".cause", row).href = linkTo({ request: cause ?? "" });
}

/** @param {HTMLElement} row @param {Trace} request */
function drawRequest(row, request) {
  const { state, status, reason, cache, attempts, waited_seconds: waited } = request;
  const gist = [
    request.own && "asked by the proxy",
    cache && cache !== "miss" && `cache ${cache}`,
    ...request.findings.map((finding) => FINDINGS.get(finding)),
    attempts.length > 1 && counted(attempts[attempts.length - 1].number, "attempt"),
    waited >= 0.05 && `waited ${span(waited)}`,
    span(request.seconds),
  ];
  fill(row, {
    time: new Date(request.time).toLocaleTimeString(undefined, { hour12: false }),
    outcome: state === "done" ? [status, reason].filter(Boolean).join(" ") : state,
    url: `${request.method} ${request.url}`,
    gist: gist.filter(Boolean).join(" · "),
    ending: request.explanation?.replaceAll("`", "") ?? "",
    id: request.id,
  });
  find(".outcome", row).dataset.level = reason ? "bad" : state === "done" ? "" : "warn";
  find(".id", row).href = linkTo({ request: request.id });
  drawList(find(".steps", row), "#step-row", new Map(stepsOf(request).map((step, at) => [`${at}`, step])), drawStep);
}

/** @param {Host | null} host */
function drawHostNotes(host) {
  const held = Object.entries(host?.totals.held_seconds ?? {}).sort((a, b) => b[1] - a[1]);
  const times = held.map(([cause, seconds]) => `${cause === "site" ? "the site's answers" : cause} ${span(seconds)}`);
  const counts = Array.from(FINDINGS, ([finding, words]) => `${whole(host?.totals.findings?.[finding] ?? 0)} ${words}`);
  fill(panel, {
    "time-shares": times.length ? `Held so far by: ${times.join(" · ")}. For the rest of the time no client asked.` : "",
    observed: host?.observed ? `Observed: ${counts.join(" · ")}. Limit: ${host.observed.evidence}.` : "",
  });
}

/** @param {Trace[]} requests @param {number} total @param {Refusal} [refusal] */
function drawRequests(requests, total, refusal) {
  const isBeingRead = find("#request-list [open]") !== null;
  const fresh = new Map(requests.map((request) => [request.id, request]));
  listed = isBeingRead ? new Map(Array.from(listed, ([id, known]) => [id, fresh.get(id) ?? known])) : fresh;
  drawList(find("#request-list"), "#request-row", listed, drawRequest);
  const rest = total > requests.length ? `And ${whole(total - requests.length)} more, which /api/requests lists.` : "";
  const message = refusal?.message.replaceAll("`", "") ?? (listed.size ? "" : "No such requests are kept.");
  fill(panel, { message, more: isBeingRead && total > 1 ? "The list stands still while a request is open." : rest });
  find(".problem", panel).hidden = !message;
  find(".problem button", panel).hidden = refusal?.status !== 401;
}

export async function refreshRequests() {
  const [address, view] = [location.hash, new URLSearchParams(location.hash.slice(1))];
  const [id, only] = [view.get("request"), view.get("only") ?? ""];
  panel.hidden = !["request", "host", "only"].some((key) => view.has(key));
  if (panel.hidden) return;
  let [host, requests, total, refusal] = [view.get("host") ?? "", /** @type {Trace[]} */ ([]), 0, undefined];
  try {
    const query = new URLSearchParams({ host, only, limit: `${LISTED_REQUESTS}` });
    const answer = await api(id ? `requests/${encodeURIComponent(id)}` : `requests?${query}`);
    [host, requests, total] = id ? [answer.body.host, [answer.body], 1] : [host, answer.body, answer.total];
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    refusal = error;
  }
  const report = host && !id ? await api(`hosts/${encodeURIComponent(host)}`).catch(() => null) : null;
  if (address !== location.hash) return;
  fill(panel, { title: id ? `One request${host && ` to ${host}`}` : host || "All hosts" });
  for (const link of findAll("[data-only]")) {
    link.setAttribute("href", linkTo({ host, only: link.dataset.only ?? "" }));
    link.ariaCurrent = !id && link.dataset.only === only ? "true" : null;
  }
  const isFirstDrawing = listed.size === 0;
  drawHostNotes(report?.body ?? null);
  drawFootprint(report?.body ?? null);
  drawRequests(requests, total, refusal);
  if (id && isFirstDrawing) find("#request-list details")?.setAttribute("open", "");
}

window.addEventListener("hashchange", async () => {
  listed.clear();
  find("#request-list").replaceChildren();
  // The page's own refresh reports a proxy that does not answer.
  await refreshRequests().catch(() => {});
  if (!panel.hidden) find(".title", panel).focus();
});
find(".problem button", panel).onclick = () => askForToken().then(refreshRequests);
