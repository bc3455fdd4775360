// What the module says about each case. This runs unchanged in Node and in the browser.
import { load } from "../xlnet.js";

export async function answers(ort, root, cases) {
  const found = {};
  for (const [name, calls] of Object.entries(cases)) {
    const model = await load(ort, `${root}/${name}`, { intraOpNumThreads: 1 });
    found[name] = [];
    for (const [method, text, options] of calls) {
      try {
        const result = await model[method](text, options);
        found[name].push(method === "embed" ? Array.from(result) : result);
      } catch (error) {
        found[name].push({ error: error.message });
      }
    }
  }
  return found;
}
