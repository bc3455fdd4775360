// Chromium with a software WebGPU adapter, and pages that are handed their files with no server.
import { readFile } from "node:fs/promises";
import { extname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";

export const ADDRESS = "http://127.0.0.1";
const MODULE = fileURLToPath(new URL("..", import.meta.url));
const TYPES = {
  ".html": "text/html",
  ".js": "text/javascript",
  ".mjs": "text/javascript",
  ".wasm": "application/wasm",
};

/** Gives `job` a function that opens a page. /cases is `folder`, and /bundle a bundle in it. */
export async function withBrowser(folder, job) {
  const browser = await chromium.launch({
    executablePath: process.env.CHROMIUM,
    // Nothing resolves, and Playwright hands the page its files. Resolving even 127.0.0.1 would
    // make Chromium probe for a route to a public IPv6 address.
    args: [
      ...["--host-resolver-rules=MAP * ^NOTFOUND", "--disable-quic", "--disable-gpu"],
      ...["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"],
    ],
  });
  const elsewhere = [];

  // `change(path, body)` stands for a server that is slow, or that lacks or alters a file.
  async function open(address, { bundle = "bundle", change = (_, body) => body } = {}) {
    const page = await browser.newPage({ viewport: { width: 320, height: 640 } });
    page.setDefaultTimeout(120_000);
    page.on("request", (request) => {
      if (![ADDRESS, "file:"].some((start) => request.url().startsWith(start)))
        elsewhere.push(request.url());
    });
    await page.route(`${ADDRESS}/**`, async (route) => {
      const path = new URL(route.request().url()).pathname;
      const [, first, ...rest] = path.split("/");
      const home = { cases: folder, bundle: join(folder, bundle) }[first] ?? join(MODULE, first);
      const body = await change(path, await readFile(join(home, ...rest)).catch(() => undefined));
      await route.fulfill({ status: body ? 200 : 404, contentType: TYPES[extname(path)], body });
    });
    await page.goto(new URL(address, ADDRESS).href);
    return page;
  }

  try {
    return { ...(await job(open)), elsewhere };
  } finally {
    await browser.close();
  }
}
