// Uses example.html as a visitor would, on a screen 320 px wide. Screenshots go into `folder`.
import { join } from "node:path";

const without = (part) => ({ change: (path, body) => (path.includes(part) ? undefined : body) });
const FAULTS = {
  node_modules: ["example.html", without("node_modules")],
  onnxruntime: ["example.html", without("onnxruntime-web")],
  wasm: ["example.html", without("threaded.wasm")],
  script: ["example.html", without("xlnet.js")],
  bundle: ["example.html", without("/bundle/")],
  weights: ["example.html?device=webgpu", without("weights.bin")], // after WebGPU has started
  truncated: [
    "example.html",
    { change: (path, body) => (path.endsWith(".bin") ? body.subarray(0, 100) : body) },
  ],
  // One byte of the weights stands for another export's, beside a manifest that was read before it.
  mixed: [
    "example.html",
    { change: (path, body) => (path.endsWith(".bin") ? Buffer.from(body.with(99, ~body[99])) : body) },
  ],
  device: ["example.html?device=webgpu", { bundle: "int8" }],
  file: [new URL("../example.html", import.meta.url)],
};

// Put before the worker's code. It halts the worker's thread when it is given the text "slow"
// or is halfway through the weights, until the request for /gate is answered.
const HALTS = `
  const halt = () => {
    const request = new XMLHttpRequest();
    request.open("GET", "/gate", false);
    request.send();
  };
  addEventListener("message", ({ data }) => data.startsWith("slow") && halt());
  const realFetch = fetch;
  self.fetch = async (address, ...rest) => {
    if (rest[0]?.cache !== "no-cache" && String(address).includes("bundle/"))
      throw new Error("it may come from the cache");
    const response = await realFetch(address, ...rest);
    if (!String(address).endsWith("weights.bin")) return response;
    const bytes = new Uint8Array(await response.arrayBuffer());
    const halves = [bytes.slice(0, bytes.length / 2), bytes.slice(bytes.length / 2)];
    const pull = (stream) => {
      if (halves.length === 1) halt();
      halves.length ? stream.enqueue(halves.shift()) : stream.close();
    };
    return new Response(new ReadableStream({ pull }, { highWaterMark: 0 }));
  };
`;

export async function visit(open, folder, texts) {
  const seen = {};
  let page;
  async function look(name, awaited) {
    await page.locator(awaited).waitFor();
    await page.screenshot({ path: join(folder, `${name}.png`), fullPage: true });
    seen[name] = await page.evaluate(measure);
  }
  async function type(name, text) {
    await page.fill("#text", "");
    await page.getByText("Ready.").waitFor();
    await page.fill("#text", text);
    await look(name, "#status:is(.answered, .unread)");
  }

  let gate, letThrough;
  const closeGate = () => (gate = new Promise((resolve) => (letThrough = () => resolve("open"))));
  closeGate();
  const never = (path, body) => (path.endsWith(".bin") ? new Promise(() => {}) : body);
  const stalled = await open("example.html", { change: never }); // it waits while the others run
  page = await open("example.html", {
    change: (path, body) =>
      path === "/gate" ? gate : path.endsWith("example-worker.js") ? HALTS + body : body,
  });
  await look("downloading", "#bar[value]:not([value='0'])");
  letThrough();
  for (const name of ["long", "endless", "foreign", "nothing", "angry", "short"]) await type(name, texts[name]);
  closeGate();
  await page.fill("#text", "slow");
  await page.locator("#result").waitFor({ state: "hidden" });
  await look("busy", "#bar");
  await page.fill("#text", texts.other);
  letThrough();
  await look("other", "#status.answered");
  await page.close();

  page = await open("example.html", { bundle: "vectors" });
  for (const name of ["long", "foreign", "angry"]) await type(`vectors-${name}`, texts[name]);
  await page.close();

  for (const [name, [address, server]] of Object.entries(FAULTS)) {
    page = await open(address, server);
    await look(`fault-${name}`, "#status.failed");
    await page.close();
  }
  page = stalled;
  await look("stalled", "#status:has-text('stalled')");
  return seen;
}

function measure() {
  const lines = (element) => {
    const range = new Range();
    range.selectNodeContents(element);
    return range.getClientRects().length;
  };
  const bar = document.getElementById("bar");
  return {
    text: document.body.innerText,
    announced: document.querySelector("[role=status]").textContent,
    bar: bar.checkVisibility() ? bar.position : null,
    labelLines: Array.from(document.querySelectorAll("li > span:first-child"), lines),
    width: document.documentElement.scrollWidth,
  };
}
