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

/** Fails to open a graph, opens it, releases it during a call, and opens it again. */
export async function lifetime(ort, root, { short }) {
  const events = [];
  async function create(...given) {
    events.push("open");
    if (events.length === 1) throw new Error("out of memory");
    const session = await ort.InferenceSession.create(...given);
    const release = session.release.bind(session);
    session.release = () => (events.push("release"), release());
    return session;
  }
  const model = await load({ Tensor: ort.Tensor, InferenceSession: { create } }, `${root}/bundle`);
  const logits = async () => (await model.classify(short)).logits;
  const failure = await logits().catch((error) => error.message);
  const [first, second] = await Promise.all([logits(), logits(), model.release(), model.release()]);
  const refusal = (options) => load(ort, `${root}/bundle`, options).catch((error) => error.message);
  return {
    failure,
    logits: [first, second, await logits()],
    events,
    device: model.device,
    refusals: [
      await refusal({ device: "webgpu" }),
      await refusal({ device: "cuda" }),
      await refusal({ device: "cpu", executionProviders: ["cpu"] }),
    ],
  };
}
