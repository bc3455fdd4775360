// Started by tests/javascript: `node run.js node|chromium|devices|page FOLDER` prints what it saw.
// FOLDER holds the bundles, and cases.json the calls and texts.
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { answers, lifetime } from "./answers.js";
import { withBrowser } from "./browser.js";
import { visit } from "./page.js";

const [job, folder] = process.argv.slice(2);
const { calls, texts } = JSON.parse(await readFile(join(folder, "cases.json"), "utf8"));

const inPage = (script, argument) =>
  withBrowser(folder, async (open) => (await open("test/index.html")).evaluate(script, argument));

const JOBS = {
  async node() {
    process.env.ORT_DISABLE_TELEMETRY = "1";
    const ort = await import("onnxruntime-node");
    return { answers: await answers(ort, folder, calls), ...(await lifetime(ort, folder, texts)) };
  },
  chromium: () =>
    inPage(
      async ({ calls, texts }) => {
        const { answers, lifetime } = await import("./answers.js");
        const ort = await import("onnxruntime-web/wasm");
        const found = await answers(ort, "/cases", calls);
        return { answers: found, ...(await lifetime(ort, "/cases", texts)) };
      },
      { calls, texts },
    ),
  devices: () => inPage(async (texts) => (await import("./devices.js")).devices(texts), texts),
  page: () => withBrowser(folder, (open) => visit(open, folder, texts)),
};

console.log(JSON.stringify(await JOBS[job]()));
