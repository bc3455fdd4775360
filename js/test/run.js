// Started by tests/javascript: `node run.js node|chromium FOLDER` prints the answers to
// FOLDER/cases.json. Chromium also tries the example page on FOLDER/bundle.
import { readFile } from "node:fs/promises";
import { extname, join } from "node:path";
import { fileURLToPath } from "node:url";

const [where, folder] = process.argv.slice(2);
const cases = JSON.parse(await readFile(join(folder, "cases.json"), "utf8"));
const TYPES = {
  ".html": "text/html",
  ".js": "text/javascript",
  ".mjs": "text/javascript",
  ".wasm": "application/wasm",
};

async function inNode() {
  process.env.ORT_DISABLE_TELEMETRY = "1";
  const { answers } = await import("./answers.js");
  return { answers: await answers(await import("onnxruntime-node"), folder, cases) };
}

async function serve(route) {
  const path = new URL(route.request().url()).pathname;
  const module = fileURLToPath(new URL("..", import.meta.url));
  const home = /^\/(bundle|cases)\//.test(path) ? folder : module;
  const body = await readFile(join(home, path.replace(/^\/cases/, ""))).catch(() => undefined);
  await route.fulfill({ status: body ? 200 : 404, contentType: TYPES[extname(path)], body });
}

async function inChromium() {
  const { chromium } = await import("playwright-core");
  const address = "http://127.0.0.1";
  const browser = await chromium.launch({
    executablePath: process.env.CHROMIUM,
    // Nothing resolves, and Playwright hands the page its files. Resolving even 127.0.0.1 would
    // make Chromium probe for a route to a public IPv6 address.
    args: ["--host-resolver-rules=MAP * ^NOTFOUND", "--disable-quic", "--disable-gpu"],
  });
  try {
    const page = await browser.newPage({ viewport: { width: 760, height: 520 } });
    const requests = [];
    page.setDefaultTimeout(120_000);
    page.on("request", (request) => requests.push(request.url()));
    await page.route(`${address}/**`, serve);
    await page.goto(`${address}/example.html`);
    const type = async (text, awaited) => {
      await page.fill("#text", text);
      await page.locator("#status", { hasText: awaited }).waitFor();
      return page.innerText("body");
    };
    const typed = await type(await readFile(join(folder, "typed.txt"), "utf8"), "tokens in");
    await page.screenshot({ path: join(folder, "page.png"), fullPage: true });
    const tooLong = await type("word ".repeat(5000), "window");
    const found = await page.evaluate(async (cases) => {
      const { answers } = await import("./test/answers.js");
      return answers(await import("onnxruntime-web"), "cases", cases);
    }, cases);
    return {
      answers: found,
      typed,
      tooLong,
      elsewhere: requests.filter((url) => !url.startsWith(address)),
    };
  } finally {
    await browser.close();
  }
}

console.log(JSON.stringify(await (where === "node" ? inNode() : inChromium())));
