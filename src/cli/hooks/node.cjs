// @ts-check
// Node loads this as it starts. It sends fetch, and the agents of http and https, through politeproxy. It also fits a
// Chromium that Playwright or Puppeteer launches, in whatever language they are driven.
"use strict";

/** @typedef {{proxy: string, bundle: string, ca_key: string, max_wait: number}} Facts */
/** @typedef {(error: Error | null, socket?: import("net").Socket) => void} Opened */

const OLDEST_KNOWN = 18;
const DISPATCHER = Symbol.for("undici.globalDispatcher.1");
const NEWER_DISPATCHER = Symbol.for("undici.globalDispatcher.2");
const IS_FITTED = Symbol.for("politeproxy.hooks");
const HAS_OWN_PROXY = Symbol("has a proxy of its own");
const OWN_ROOTS = { "politeproxy-own-roots": "true" };
const TRUSTED_KEYS = "--ignore-certificate-errors-spki-list=";
const OWN_PROXY_FLAGS = /^--(proxy-server|no-proxy-server|proxy-pac-url|proxy-auto-detect)/;
// The proxy refuses these, as it does link-local addresses. The names stand for such addresses.
const METADATA_ADDRESSES = ["100.100.100.200", "fd00:ec2::254", "fd20:ce::254"];
const METADATA_NAMES = /^(instance-data(\.ec2\.internal)?|metadata(\.goog|\.google\.internal|\.tencentyun\.com)?)\.?$/i;

/** A cloud's SDK gets its credentials from such a host. @type {(host: string) => boolean} */
function isLinkLocal(host) {
  const net = require("net");
  const family = (/** @type {string} */ address) => (net.isIPv6(address) ? "ipv6" : "ipv4");
  const address = host.replace(/^\[|\]$|%.*/g, "");
  if (!net.isIP(address)) {
    return METADATA_NAMES.test(host);
  }
  const refused = new net.BlockList();
  refused.addSubnet("169.254.0.0", 16, "ipv4");
  refused.addSubnet("fe80::", 10, "ipv6");
  METADATA_ADDRESSES.forEach((one) => refused.addAddress(one, family(one)));
  return refused.check(address, family(address));
}

/** @type {(pem: unknown) => string[]} */
function certificatesIn(pem) {
  const texts = [pem].flat().map((one) => (typeof one === "string" ? one : new TextDecoder().decode(/** @type {any} */ (one))));
  return texts.join("").replace(/\s/g, "").match(/-BEGIN[^-]+-+[^-]+/g) ?? [];
}

/**
 * Whether the client would reject the proxy, or trusts a site that the proxy would reject. The proxy must then tunnel it.
 * @type {(facts: Facts, options: any) => boolean}
 */
function hasOwnRoots(facts, options) {
  if (!(options.rejectUnauthorized ?? process.env.NODE_TLS_REJECT_UNAUTHORIZED !== "0")) {
    return false;
  }
  const usualCheck = require("tls").checkServerIdentity;
  // Neither of these tells what it accepts.
  if (options.secureContext || (options.checkServerIdentity ?? usualCheck) !== usualCheck) {
    return true;
  }
  if (!options.ca) {
    return false;
  }
  try {
    const own = certificatesIn(options.ca);
    const ours = certificatesIn(require("fs").readFileSync(facts.bundle));
    return !own.includes(ours[0]) || own.some((one) => !ours.includes(one));
  } catch {
    // Node has an error of its own for a `ca` of the wrong type.
    return true;
  }
}

/** @returns {string[]} The names in NO_PROXY. That of all hosts is empty. */
function exemptNames() {
  const names = (process.env.no_proxy ?? process.env.NO_PROXY ?? "").toLowerCase().split(/[\s,]+/);
  return names.filter(Boolean).map((name) => name.replace(/^\*?\.?/, ""));
}

/** @type {(proxy: URL, host: string, port: number) => boolean} */
function goesDirect(proxy, host, port) {
  const spellings = [host.toLowerCase(), `${host.toLowerCase()}:${port}`];
  const isNamed = (/** @type {string} */ name) => !name || spellings.some((one) => `.${one}`.endsWith(`.${name}`));
  return spellings[1] === proxy.host || isLinkLocal(host) || exemptNames().some(isNamed);
}

/** @type {(proxy: URL) => Record<string, string>} */
function loginFields(proxy) {
  const login = Buffer.from(decodeURIComponent(`${proxy.username}:${proxy.password}`));
  return proxy.username ? { "proxy-authorization": `Basic ${login.toString("base64")}` } : {};
}

/** @type {(proxy: URL, host: string, port: number, fields: Record<string, string>, opened: Opened) => void} */
function openTunnel(proxy, host, port, fields, opened) {
  const path = `${host.includes(":") ? `[${host}]` : host}:${port}`;
  const headers = { host: path, "user-agent": "node", ...fields, ...loginFields(proxy) };
  const createConnection = () => require("net").connect(Number(proxy.port), proxy.hostname.replace(/^\[|\]$/g, ""));
  const request = require("http").request({ method: "CONNECT", path, headers, createConnection });
  request.once("error", opened);
  request.once("connect", (response, socket) => {
    if (response.statusCode === 200) {
      return opened(null, socket);
    }
    socket.destroy();
    opened(new Error(`politeproxy answered ${response.statusCode} to a CONNECT for ${path}`));
  });
  request.end();
}

/** @type {(socket: import("net").Socket, event: string, opened: Opened) => void} */
function whenReady(socket, event, opened) {
  socket.once("error", opened).once(event, () => opened(null, socket.off("error", opened)));
}

/** An agent that makes its connections in a way of its own is left as it is. @type {(proxy: URL, facts: Facts) => void} */
function fitAgents(proxy, facts) {
  const agents = /** @type {any} */ (require("http").Agent.prototype);
  const addRequest = agents.addRequest;
  /** @type {(request: import("http").ClientRequest, options: unknown, ...rest: unknown[]) => void} */
  agents.addRequest = function (request, options, ...rest) {
    const isForAProxy = typeof options === "object" && (request.method === "CONNECT" || /^https?:/i.test(request.path));
    return addRequest.call(this, request, isForAProxy ? { ...options, [HAS_OWN_PROXY]: true } : options, ...rest);
  };
  for (const name of ["http", "https"]) {
    const { Agent, globalAgent } = require(name);
    const { prototype } = Agent;
    // Node's own routing fails a client that has applied the variables itself, as axios has.
    if (globalAgent.options.proxyEnv) {
      require(name).globalAgent = new Agent({ ...globalAgent.options, proxyEnv: undefined });
    }
    const original = prototype.createConnection;
    /** @type {(options: any, opened: Opened) => import("net").Socket | void} */
    prototype.createConnection = function (options, opened) {
      const host = options?.host ?? "localhost";
      const port = Number(options?.port);
      const isRouted = options?.[HAS_OWN_PROXY] || this.options?.proxyEnv || options?.socket || options?.socketPath;
      if (isRouted || !port || typeof opened !== "function" || goesDirect(proxy, host, port)) {
        return original.apply(this, arguments);
      }
      const fields = name === "https" && hasOwnRoots(facts, options) ? OWN_ROOTS : {};
      openTunnel(proxy, host, port, fields, (error, socket) => {
        if (error || name === "http") {
          return opened(error, socket);
        }
        try {
          // Newer Nodes take a socket that has unread data, as in a handshake, for one that is spoilt.
          whenReady(original.call(this, { ...options, socket }), "secureConnect", opened);
        } catch (failure) {
          socket?.destroy();
          opened(/** @type {Error} */ (failure));
        }
      });
    };
  }
}

/**
 * axios applies the proxy variables itself. It does not decode the login, and it drops its `httpsAgent` with the roots in
 * it. So HTTPS goes back to that agent, which is routed as any other.
 * @type {(proxy: URL) => void}
 */
function fitAxios(proxy) {
  const http = /** @type {any} */ (require("http"));
  const https = /** @type {any} */ (require("https"));
  const original = http.request;
  const undecoded = proxy.username ? `Basic ${btoa(`${proxy.username}:${proxy.password}`)}` : undefined;
  /** @type {(options: any, ...rest: unknown[]) => unknown} */
  http.request = function (options, ...rest) {
    const isForOurProxy = options?.agents && `${options.hostname}:${options.port}` === proxy.host;
    const { "Proxy-Authorization": login, ...headers } = (isForOurProxy && options.headers) || {};
    // A script that gives a login of its own keeps it.
    if (!isForOurProxy || ![undecoded, loginFields(proxy)["proxy-authorization"]].includes(login)) {
      return original.apply(this, arguments);
    }
    const [, origin, path] = /^(https:\/\/[^/]+)(.*)/is.exec(options.path) ?? [];
    if (!origin) {
      return original.call(this, { ...options, headers: { ...headers, ...loginFields(proxy) } }, ...rest);
    }
    const { protocol, hostname, port } = require("url").urlToHttpOptions(new URL(origin));
    const site = { protocol, hostname, host: hostname, port, path, headers, agent: options.agents.https };
    return https.request({ ...options, ...site }, ...rest);
  };
}

/** Connects as undici asks. @type {(proxy: URL, target: any, opened: Opened) => void} */
function connectForFetch(proxy, target, opened) {
  const net = require("net");
  const isSecure = target.protocol === "https:";
  const host = target.hostname.replace(/^\[|\]$/g, "");
  const port = Number(target.port) || (isSecure ? 443 : 80);
  /** @type {Opened} */
  const secure = (error, socket) => {
    if (error || !isSecure) {
      return opened(error, socket);
    }
    const servername = target.servername || (net.isIP(host) ? undefined : host);
    whenReady(require("tls").connect({ socket, host, servername, ALPNProtocols: ["http/1.1"] }), "secureConnect", opened);
  };
  if (goesDirect(proxy, host, port)) {
    whenReady(net.connect(port, host), "connect", secure);
  } else {
    openTunnel(proxy, host, port, {}, secure);
  }
}

/** For a Node that does not know NODE_USE_ENV_PROXY. A dispatcher that a script sets replaces ours. @type {(proxy: URL) => void} */
function fitFetch(proxy) {
  const globals = /** @type {any} */ (globalThis);
  // Node does not export its undici, but making a Headers loads that, and it then leaves an Agent here.
  new Headers();
  const Agent = globals[DISPATCHER]?.constructor;
  if (Agent?.name.endsWith("Agent") && !Agent.name.includes("Proxy")) {
    globals[DISPATCHER] = new Agent({ connect: connectForFetch.bind(null, proxy) });
  }
}

/** A newer Node routes fetch itself, and its NO_PROXY takes no ranges. @type {(isExempt: (host: string) => boolean) => void} */
function exemptFromFetch(isExempt) {
  const globals = /** @type {any} */ (globalThis);
  const router = globals[NEWER_DISPATCHER] ?? globals[DISPATCHER];
  const direct = Object.getOwnPropertySymbols(router ?? {}).find((key) => key.description === "no proxy agent");
  if (direct) {
    const dispatch = router.dispatch;
    /** @type {(options: any, handler: unknown) => boolean} */
    router.dispatch = function (options, handler) {
      const isDirect = URL.canParse(options?.origin) && isExempt(new URL(options.origin).hostname);
      return isDirect ? router[direct].dispatch(options, handler) : dispatch.call(this, options, handler);
    };
  }
}

/** @type {(facts: Facts, own: string[]) => string[]} */
function chromiumFlags(facts, own) {
  const keys = own.filter((flag) => flag.startsWith(TRUSTED_KEYS)).map((flag) => flag.slice(TRUSTED_KEYS.length));
  const flags = [...own.filter((flag) => !flag.startsWith(TRUSTED_KEYS)), TRUSTED_KEYS + [...keys, facts.ca_key]];
  if (own.some((flag) => OWN_PROXY_FLAGS.test(flag))) {
    return flags;
  }
  const exempt = exemptNames().flatMap((name) => (name ? [name, `*.${name}`] : ["*"]));
  return [`--proxy-server=http://${facts.proxy}`, `--proxy-bypass-list=${["<-loopback>", ...exempt].join(";")}`, ...flags];
}

/** Chromium passes over the proxy variables on a desktop, on macOS and for loopback. @type {(facts: Facts) => void} */
function fitChromium(facts) {
  const children = /** @type {any} */ (require("child_process"));
  const original = children.spawn;
  /** @type {(program: string, flags: unknown, ...rest: unknown[]) => unknown} */
  children.spawn = function (program, flags, ...rest) {
    const has = (/** @type {string} */ start) => Array.isArray(flags) && flags.some((flag) => `${flag}`.startsWith(start));
    if (Array.isArray(flags) && has("--remote-debugging-") && has("--user-data-dir")) {
      return original.call(this, program, chromiumFlags(facts, flags.map(String)), ...rest);
    }
    return original.apply(this, arguments);
  };
  require("module").syncBuiltinESMExports();
}

function install() {
  /** @type {Facts | null} */
  const facts = JSON.parse(process.env._POLITEPROXY_HOOKS || "null");
  const url = process.env.https_proxy ?? "";
  const globals = /** @type {any} */ (globalThis);
  const isOurs = facts && url.replace(/^http:\/\/(.*@)?/, "") === facts.proxy;
  if (!isOurs || globals[IS_FITTED] || parseInt(process.versions.node) < OLDEST_KNOWN) {
    return;
  }
  globals[IS_FITTED] = true;
  const proxy = new URL(url);
  fitAgents(proxy, facts);
  fitAxios(proxy);
  fitChromium(facts);
  if (process.allowedNodeEnvironmentFlags.has("--use-env-proxy")) {
    exemptFromFetch(isLinkLocal);
  } else if (typeof Headers === "function") {
    fitFetch(proxy);
  }
}

install();
// For the tests, which must not connect to a link-local address.
module.exports = { goesDirect, exemptFromFetch };
