const { ProxyAgent, setGlobalDispatcher } = require("undici");

const { origin, username, password } = new URL(process.env.https_proxy);
const login = Buffer.from(decodeURIComponent(`${username}:${password}`)).toString("base64");
setGlobalDispatcher(new ProxyAgent({ uri: origin, token: username ? `Basic ${login}` : undefined }));

async function main() {
  for (const url of process.argv.slice(2)) {
    const response = await fetch(url);
    await response.text();
    console.log(response.status, url);
  }
}

main();
