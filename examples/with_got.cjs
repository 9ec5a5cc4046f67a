const got = require("got");

async function main() {
  for (const url of process.argv.slice(2)) {
    console.log((await got(url)).statusCode, url);
  }
}

main();
