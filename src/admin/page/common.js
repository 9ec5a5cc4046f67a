// @ts-check
// What the page's views share. What the daemon sends reaches the page only as text, never as markup.

const TIMEOUT_MS = 8000;
/** A timed pause is a year at most. */
const ENDLESS_SECONDS = 2 * 365 * 86400;

/** @type {(selector: string, within?: ParentNode) => any} */
export const find = (selector, within = document) => within.querySelector(selector);
/** @type {(selector: string) => HTMLElement[]} */
export const findAll = (selector) => Array.from(document.querySelectorAll(selector));

// Formats

export const whole = new Intl.NumberFormat("en").format;
const short = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 }).format;

/** @param {number} value */
export const brief = (value) => (value < 10 ? short(value) : whole(Math.round(value)));

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} count */
export function bytes(count) {
  const power = Math.min(4, Math.floor(Math.log10(count || 1) / 3));
  return `${brief(count / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** @param {number} seconds */
export function countdown(seconds) {
  if (seconds > ENDLESS_SECONDS) return "until resumed";
  const left = Math.ceil(seconds);
  if (left < 60) return `${left} s`;
  if (left < 3600) return `${Math.floor(left / 60)} min ${left % 60} s`;
  return `${whole(Math.floor(left / 3600))} h ${Math.floor(left / 60) % 60} min`;
}

// The API

export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {string} path */
export async function api(path, method = "GET") {
  const token = sessionStorage.getItem("token");
  const headers = new Headers(token ? { Authorization: `Bearer ${token}` } : {});
  const response = await fetch(`api/${path}`, { method, headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!response.ok) throw new Refusal(response.status, await response.text());
  return { body: await response.json(), total: Number(response.headers.get("X-Total-Count")) };
}

/** @returns {Promise<boolean>} Whether one was given. */
export async function askForToken() {
  const dialog = find("dialog");
  find("h2", dialog).textContent = sessionStorage.getItem("token") ? "That token was refused" : "Enter the admin token";
  sessionStorage.removeItem("token");
  dialog.returnValue = find("#token").value = "";
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  if (dialog.returnValue) sessionStorage.setItem("token", find("#token").value);
  return Boolean(dialog.returnValue);
}

// Drawing

/**
 * Sets the text of elements by class. Text that is unchanged is left alone, so that it can be selected.
 * @param {Element} parent @param {Record<string, string>} texts
 */
export function fill(parent, texts) {
  for (const [name, text] of Object.entries(texts)) {
    const element = find(`.${name}`, parent);
    if (element.textContent !== text) element.textContent = text;
  }
}

/**
 * Gives `parent` one child for each item. A child lasts as long as its item's key, and so keeps the focus.
 * @template Item
 * @param {HTMLElement} parent @param {string | ((item: Item) => string)} template @param {Map<string, Item>} items
 * @param {(child: HTMLElement, item: Item) => void} draw
 */
export function drawList(parent, template, items, draw, keepPlaces = false) {
  const known = new Map(Array.from(parent.children, (child) => [child.getAttribute("data-key"), child]));
  const children = Array.from(items, ([key, item]) => {
    const selector = typeof template === "string" ? template : template(item);
    const child = known.get(key) ?? find(selector).content.firstElementChild.cloneNode(true);
    child.dataset.key = key;
    draw(child, item);
    return child;
  });
  const isInOrder = children.length === known.size && children.every((child, at) => child === parent.children[at]);
  if (keepPlaces || isInOrder) return;
  const focused = document.activeElement;
  parent.replaceChildren(...children);
  if (focused instanceof HTMLElement && parent.contains(focused)) focused.focus({ preventScroll: true });
}
