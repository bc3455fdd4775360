// Runs the model for example.html, off the page's thread. It is sent the device, then one text at
// a time, and it posts `progress`, `ready`, `answer` or `failure`.
import { load } from "./xlnet.js";

const LONGEST = 512; // a model may take more, but time and memory grow with the length squared
const LONGEST_CHARACTERS = 20_000; // ample for those tokens; a book would overflow the tokenizer
const BUILDS = { cpu: "ort.wasm.min.mjs", webgpu: "ort.webgpu.min.mjs" };
let model;

const library = (path) =>
  import(`./node_modules/${path}`).catch(() => {
    throw new Error(
      `Cannot load node_modules/${path}. ` +
        "Run “npm ci” in the folder of example.html, then reload the page.",
    );
  });

async function start(device) {
  const { Tokenizer } = await library("@huggingface/tokenizers/dist/tokenizers.min.mjs");
  const importOrt = (chosen) => library(`onnxruntime-web/dist/${BUILDS[chosen]}`);
  const onProgress = (progress) => postMessage({ progress });
  model = await load(importOrt, "bundle", { device, Tokenizer, onProgress });
  await (model.classifies ? model.classify("a") : model.embed("a")); // which opens the graph
}

async function read(whole) {
  const text = whole.slice(0, LONGEST_CHARACTERS);
  const cut = { maxLength: Math.min(model.maxLength, LONGEST) };
  const { ids } = await model.encode(text, cut);
  const unknownParts = await model.unknownParts(text);
  const isEmpty = ids.length === (await model.encode("")).ids.length;
  if (isEmpty || (await model.unknownShare(text, cut)) === 1) return { unread: true, unknownParts };
  const began = performance.now();
  const result = model.classifies
    ? await model.classify(text, cut)
    : { vector: await model.embed(text, cut) };
  const milliseconds = Math.round(performance.now() - began);
  const letters = (part) => Array.from(part.replace(/\s/g, "")).length;
  return {
    ...result,
    ids,
    milliseconds,
    device: model.device,
    readShare: (ids.length / (await model.encode(text)).ids.length) * (text.length / whole.length),
    unknownParts,
    unknownShare: letters(unknownParts.join("")) / letters(text),
  };
}

function explain(error) {
  if (error.file !== "manifest.json") return error.message;
  return (
    `There is no model to load (bundle/manifest.json: ${error.cause.message}). Run ` +
    "“xlnet-onnx export MODEL bundle” in the folder of example.html, then reload the page."
  );
}

onmessage = async ({ data }) => {
  try {
    if (model) return postMessage({ answer: await read(data) });
    await start(data);
    postMessage({ ready: true });
  } catch (error) {
    postMessage({ failure: explain(error) });
  }
};
