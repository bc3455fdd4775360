// Runs a bundle from `xlnet-onnx export`, from text to labels and vectors, in Node or a browser.
// docs/deploying.md says how, and where it differs from Python.

const FORMAT_VERSION = 4;
const WINDOW = 512;
const LONGEST_WINDOW = 4096;
const POOLINGS = ["mean", "cls", "max"];
const TOKENIZER = "tokenizer.onnx";
const DEVICES = ["auto", "cpu", "webgpu"];
const IN_NODE = typeof process === "object" && !!process.versions?.node;

/**
 * @param ort the module onnxruntime-node or onnxruntime-web, or a function that imports one,
 *   given "cpu" or "webgpu"
 * @param {string | URL} folder the bundle: a path in Node, an address in a browser
 * @param options `device`, `onProgress`, `Tokenizer`, and onnxruntime's session options
 */
export async function load(ort, folder, options = {}) {
  const { device = "auto", onProgress, Tokenizer: given, ...sessionOptions } = options;
  if (!DEVICES.includes(device))
    throw new RangeError(`device is ${device}. Give one of ${DEVICES.join(", ")}.`);
  if (device !== "auto" && options.executionProviders)
    throw new TypeError("Give device or executionProviders, not both.");
  const files = await bundleFiles(folder, onProgress);
  const { manifest } = files;
  if (!(manifest.format_version <= FORMAT_VERSION)) {
    throw new Error(
      `${folder} is not a bundle of version ${FORMAT_VERSION} or below. Update xlnet.js.`,
    );
  }
  const [description, settings] = await Promise.all(
    ["tokenizer.json", "tokenizer_config.json"].map(files.json),
  );
  const steps = await readSteps(manifest, settings, files.json);
  const importOrt = typeof ort === "function" ? ort : () => ort;
  const runtime = options.executionProviders
    ? { ort: await importOrt("cpu"), device: null }
    : await chooseDevice(importOrt, device, manifest);
  const graphs = new Graphs(runtime, files, manifest, sessionOptions);
  const manner = { like: null, segment_ids: true, special_tokens: false, ...manifest.manner };
  // Before version 4, `like` also decided how the model is fed.
  manner.asTransformers = (manner.rules ?? manner.like) === "transformers";
  const layout = description.post_processor.processors?.at(-1) ?? description.post_processor;
  const split =
    TOKENIZER in manifest.files
      ? graphTokenizer(graphs, layout)
      : await libraryTokenizer(given, description, manner, manifest);
  const vocabulary = { split, layout, ...namedIds(description.model) };
  return new Bundle(manifest, manner, vocabulary, settings, steps, graphs);
}

/** A function from a text to its ids, without the special tokens that the graph puts around it. */
function graphTokenizer(graphs, { single }) {
  const before = single.findIndex(({ Sequence }) => Sequence);
  return async (text) => {
    const ids = await graphs.tokenize(text);
    return ids.slice(before, before + ids.length - (single.length - 1));
  };
}

/** The same, for a bundle that has no such graph. */
async function libraryTokenizer(given, description, manner, { files }) {
  if (description.model.type === "Unigram")
    console.warn(`This bundle has no ${TOKENIZER}, so some texts get other ids. Export it again.`);
  // Import maps do not reach a worker, so one has to import the class and pass it.
  const Tokenizer = given ?? (await import("@huggingface/tokenizers")).Tokenizer;
  const byAuthors = "spiece.model" in files && !manner.asTransformers;
  const tokenizer = new Tokenizer(withSettings(description, manner, byAuthors), {});
  return async (text) => tokenizer.encode(text, { add_special_tokens: false }).ids;
}

function namedIds({ type, vocab, unk_id, unk_token }) {
  const isList = Array.isArray(vocab);
  return {
    unknown: isList ? unk_id : vocab[unk_token],
    space: isList ? vocab.findIndex(([piece]) => piece === "▁") : vocab["▁"],
    losesWords: type === "WordPiece", // one unknown letter costs it the whole word
  };
}

class Bundle {
  #manner;
  #vocabulary;
  #layout;
  #steps;
  #graphs;
  #window;
  #cutsLeft;
  #inOrder = queue();

  constructor(manifest, manner, vocabulary, settings, steps, graphs) {
    this.manifest = manifest;
    this.classifies = manifest.config.architectures[0].endsWith("SequenceClassification");
    [this.#manner, this.#vocabulary, this.#layout] = [manner, vocabulary, vocabulary.layout];
    [this.#steps, this.#graphs] = [steps, graphs];
    this.#cutsLeft = settings.truncation_side === "left";
    const window = this.#manner.window ?? (this.#manner.asTransformers ? LONGEST_WINDOW : WINDOW);
    this.#window = Math.min(window, positions(manifest.config));
    /** The most tokens that it reads of a text. */
    this.maxLength = Math.min(this.#window, (!this.classifies && steps?.maxLength) || Infinity);
  }

  /** "cpu" or "webgpu", or null if the caller's `executionProviders` decide. */
  get device() {
    return this.#graphs.device;
  }

  /** Frees the open graphs once earlier calls have ended. A later call opens them again. */
  release() {
    return this.#inOrder(() => this.#graphs.close());
  }

  /** The share of a text's tokens that the vocabulary lacks, from 0 to 1. */
  async unknownShare(text, options) {
    const { unknown, space } = this.#vocabulary;
    const added = Object.values(this.#layout.special_tokens).flatMap(({ ids }) => ids);
    // XLNet puts a lone space before each unknown word, which would hold the share to a half.
    const { ids } = await this.encode(text, options);
    const own = ids.filter((id) => !added.includes(id) && id !== space);
    return own.filter((id) => id === unknown).length / (own.length || 1);
  }

  /** The parts of a text that the model reads as its unknown token, in order. */
  unknownParts(text) {
    const { split, unknown, losesWords } = this.#vocabulary;
    const seen = new Map();
    const isUnknown = async (part) =>
      seen.get(part) ?? seen.set(part, (await split(part)).includes(unknown)).get(part);
    const units = (word) =>
      losesWords
        ? word.split(/([\p{P}\p{Script=Han}])/u).filter(Boolean)
        : Array.from(new Intl.Segmenter().segment(word), ({ segment }) => segment);
    return this.#inOrder(async () => {
      const parts = [""];
      for (const word of (await isUnknown(checked(text))) ? text.split(/\s+/) : []) {
        for (const unit of (await isUnknown(word)) ? units(word) : [])
          parts.push((await isUnknown(unit)) ? parts.pop() + unit : "");
        parts.push("");
      }
      return parts.filter(Boolean);
    });
  }

  /** The ids and segment ids of a text, or of it and `pair`. `maxLength` cuts them. */
  encode(text, options) {
    return this.#inOrder(() => this.#encode(text, options));
  }

  async #encode(text, { pair, maxLength = this.#manner.max_length ?? Infinity } = {}) {
    // To transformers, an empty second text is none.
    const isAlone = pair === undefined || (pair === "" && this.#manner.asTransformers);
    const texts = (isAlone ? [text] : [text, pair]).map(checked);
    const template = this.#layout[texts.length === 1 ? "single" : "pair"];
    const room = maxLength - template.length + texts.length;
    if (!(room >= texts.length))
      throw new RangeError(`maxLength is ${maxLength}. Give a larger number.`);
    const first = await this.#vocabulary.split(text);
    const second = isAlone ? [] : await this.#vocabulary.split(pair);
    // The longer text is cut first. An odd token goes to the first; in transformers, to the longer.
    const odd = !this.#manner.asTransformers || first.length > second.length;
    const cut = (ids, count) =>
      this.#cutsLeft ? ids.slice(Math.max(ids.length - count, 0)) : ids.slice(0, count);
    const A = cut(first, Math.max(room - second.length, Math.floor((room + odd) / 2)));
    const parts = { A, B: cut(second, room - A.length) };
    const runs = template.map(({ Sequence, SpecialToken }) => ({
      ids: Sequence ? parts[Sequence.id] : this.#layout.special_tokens[SpecialToken.id].ids,
      segment: this.#manner.segment_ids ? (Sequence ?? SpecialToken).type_id : 0,
    }));
    return {
      ids: runs.flatMap(({ ids }) => ids),
      segmentIds: runs.flatMap(({ ids, segment }) => ids.map(() => segment)),
    };
  }

  /** `{ label, score, scores, labels, logits }`, as Python's `classify` gives them. */
  async classify(text, { threshold = 0.5, ...options } = {}) {
    const { labels: names, config } = this.manifest;
    if (!this.classifies) {
      throw new Error(
        `classify needs a sequence classifier, but this is ${config.architectures[0]}.`,
      );
    }
    // With `like`, model.onnx has an optional input, which the WebGPU build cannot open.
    const roles = this.#manner.like ? ["hidden", "head"] : ["logits"];
    const logits = Array.from((await this.#run(roles, text, options)).logits.data);
    const lone = this.#manner.like ? "multi_label_classification" : "regression";
    const problem =
      config.problem_type ?? (names.length === 1 ? lone : "single_label_classification");
    const best = logits.indexOf(Math.max(...logits));
    let [values, labels] = [logits, []];
    if (problem === "multi_label_classification") {
      values = logits.map((logit) => 1 / (1 + Math.exp(-logit)));
      labels = names.filter((_, n) => values[n] > threshold);
    } else if (problem !== "regression") {
      const weights = logits.map((logit) => Math.exp(logit - logits[best]));
      const total = sum(weights);
      [values, labels] = [weights.map((weight) => weight / total), [names[best]]];
    }
    const scores = Object.fromEntries(names.map((name, n) => [name, values[n]]));
    return { label: names[best], score: values[best], scores, labels, logits };
  }

  /** One vector. Without `pooling`, it follows a sentence-transformers model's own steps. */
  async embed(text, { pooling, normalize, ...options } = {}) {
    if (pooling !== undefined && !POOLINGS.includes(pooling)) {
      throw new RangeError(`pooling is ${pooling}. Give one of ${POOLINGS.join(", ")}.`);
    }
    const cls = this.#layout.single[0].SpecialToken ? "cls_token" : "lasttoken";
    const steps = (!pooling && this.#steps) || {
      mode: pooling === "cls" ? cls : (pooling ?? "mean"),
    };
    if (steps.lacking) {
      throw new Error(
        `This model has a step that only Python takes (${steps.lacking}). Name a pooling.`,
      );
    }
    const maxLength = options.maxLength ?? steps.maxLength;
    const { data, dims } = (await this.#run(["hidden"], text, { ...options, maxLength }))
      .last_hidden_state;
    const [, length, width] = dims;
    const vector = Float32Array.from({ length: width }, (_, d) =>
      POOL[steps.mode](Array.from({ length }, (_, t) => data[t * width + d])),
    );
    const unit = (values) => {
      const norm = Math.max(Math.hypot(...values), 1e-12);
      return values.map((value) => value / norm);
    };
    // The folder's own steps come before the cut, and the caller's wish after it.
    const whole = normalize === undefined && steps.normalize ? unit(vector) : vector;
    const kept = whole.slice(0, steps.dimensions);
    return normalize ? unit(kept) : kept;
  }

  #run(roles, text, options) {
    return this.#inOrder(async () => {
      const { ids, segmentIds } = await this.#encode(text, options);
      if (ids.length > this.#window) {
        throw new RangeError(
          `The text has ${ids.length} tokens, and one window holds ${this.#window}. ` +
            `Give maxLength: ${this.#window} to cut it, or use Python, which reads all of it.`,
        );
      }
      return this.#graphs.run(roles, ids, segmentIds);
    });
  }
}

function checked(text) {
  if (typeof text !== "string") throw new TypeError("Give the text as a string.");
  return text;
}

/** A bundle's onnxruntime sessions, each opened at its first use. */
class Graphs {
  #runtime;
  #files;
  #manifest;
  #options;
  #sessions = {};

  constructor(runtime, files, manifest, options) {
    [this.#runtime, this.#files] = [runtime, files];
    [this.#manifest, this.#options] = [manifest, options];
  }

  get device() {
    return this.#runtime.device;
  }

  /** Runs the graphs in turn, each on the text and on the outputs of the one before. */
  run(roles, ids, segmentIds) {
    const { Tensor } = this.#runtime.ort;
    const shape = [1, ids.length];
    const row = (values) => new Tensor("int64", BigInt64Array.from(values, BigInt), shape);
    const ones = ids.map(() => 1);
    const inputs = {
      input_ids: row(ids),
      attention_mask: row(ones),
      token_type_ids: row(segmentIds),
      real: new Tensor("bool", Uint8Array.from(ones), shape),
    };
    return this.#attempt(roles, inputs);
  }

  /** The ids from tokenizer.onnx, which always runs on the CPU. */
  async tokenize(text) {
    const { InferenceSession, Tensor } = this.#runtime.ort;
    const bytes = (each) => new Tensor("uint8", new TextEncoder().encode(each));
    const graph = this.#sessions.tokenizer ? null : await this.#files.graph(TOKENIZER);
    const options = { executionProviders: ["cpu"], intraOpNumThreads: 1, logSeverityLevel: 3 };
    return aloneInOrt(async () => {
      this.#sessions.tokenizer ??= await InferenceSession.create(graph, options);
      const row = await this.#sessions.tokenizer.run({ text: bytes(text), text_pair: bytes("") });
      return Array.from(row.input_ids.data, Number);
    }).catch((cause) => Promise.reject(explained(cause, "cpu")));
  }

  async #attempt(roles, inputs) {
    const closed = roles.filter((role) => !this.#sessions[role]);
    const sources = await this.#fetch(closed);
    try {
      return await aloneInOrt(async () => {
        for (const role of closed) this.#sessions[role] = await this.#open(role, sources);
        const values = { ...inputs };
        for (const session of roles.map((role) => this.#sessions[role])) {
          const feeds = session.inputNames.map((name) => [name, values[name]]);
          Object.assign(values, await session.run(Object.fromEntries(feeds)));
        }
        return values;
      });
    } catch (cause) {
      await this.close(); // a failed session may be on a GPU that is lost
      if (!this.#runtime.mayFallBack) throw explained(cause, this.device);
      console.warn("WebGPU failed, so this model now runs on the CPU.", cause);
      this.#runtime = { ort: this.#runtime.ort, device: "cpu" };
      return this.#attempt(roles, inputs);
    }
  }

  /** The graphs by role, and the weights. In Node, onnxruntime reads these from the folder. */
  async #fetch(roles) {
    const sources = {};
    for (const role of roles) sources[role] = await this.#files.graph(this.#manifest.graphs[role]);
    if (roles.length && !IN_NODE && !this.#options.externalData)
      sources.weights = await this.#files.download("weights.bin");
    return sources;
  }

  async #open(role, { [role]: graph, weights }) {
    const onGpu = this.device === "webgpu";
    const provider = onGpu ? { name: "webgpu", device: await gpuDevice() } : this.device;
    return this.#runtime.ort.InferenceSession.create(graph, {
      // One provider only: given several, onnxruntime drops those that fail to start.
      ...(provider && { executionProviders: [provider] }),
      // It would warn at every open that shapes are computed on the CPU, which is as it should be.
      ...(onGpu && { logSeverityLevel: 3 }),
      ...(weights && { externalData: [{ path: "weights.bin", data: weights }] }),
      ...this.#options,
    });
  }

  async close() {
    const sessions = Object.values(this.#sessions);
    this.#sessions = {};
    for (const session of sessions) await aloneInOrt(() => session.release());
  }
}

/** A function that runs the jobs given to it one after another, whether or not they fail. */
function queue() {
  let last = Promise.resolve();
  return (job) => {
    const result = last.then(job);
    last = result.catch(() => {});
    return result;
  };
}

// onnxruntime-web has one place for "weights.bin", and cannot be entered while it awaits the GPU.
const aloneInOrt = queue();

/** Adds the next step to an error from onnxruntime. */
function explained(cause, device) {
  const reason = cause.message ?? String(cause);
  let advice = "Check the bundle with xlnet-onnx verify. If memory ran out, export it as int8.";
  if (reason.includes("no available backend"))
    advice = "Check that its .wasm and .mjs files are served, and reload the page.";
  else if (reason.includes("optional(tensor"))
    advice = "Import onnxruntime-web/wasm for this bundle, or export it without --like.";
  else if (device === "webgpu") advice = 'Use device "cpu".';
  return new Error(`onnxruntime could not run the model. ${advice} (${reason})`, { cause });
}

/** `{ ort, device, mayFallBack }`. Only "auto" ever settles for the CPU in place of WebGPU. */
async function chooseDevice(importOrt, wanted, manifest) {
  if (wanted !== "cpu") {
    let obstacle = await webgpuObstacle(manifest, wanted === "auto");
    if (!obstacle) {
      const ort = await importOrt("webgpu");
      obstacle = await buildObstacle(ort);
      if (!obstacle) return { ort, device: "webgpu", mayFallBack: wanted === "auto" };
    }
    if (wanted === "webgpu")
      throw new Error(`Cannot use WebGPU: ${obstacle}, or use device "cpu".`);
  }
  return { ort: await importOrt("cpu"), device: "cpu" };
}

const gpuAdapter = () =>
  globalThis.navigator?.gpu
    ?.requestAdapter({ powerPreference: "high-performance" })
    .catch(() => null);

let sharedDevice;

/**
 * One GPUDevice for all models. onnxruntime's own would have "subgroups", and its attention then
 * takes them to hold 8 or more. Where they hold 4, a text of 32 tokens gets wrong answers.
 */
async function gpuDevice() {
  if (sharedDevice) return sharedDevice;
  const adapter = await gpuAdapter();
  if (!adapter) throw new Error("the WebGPU adapter is gone");
  const requiredLimits = {}; // the defaults are too small for a large vocabulary's embeddings
  for (const name in adapter.limits) requiredLimits[name] = adapter.limits[name];
  const requiredFeatures = ["shader-f16"].filter((name) => adapter.features.has(name));
  sharedDevice = await adapter.requestDevice({ requiredLimits, requiredFeatures });
  sharedDevice.lost.then(() => (sharedDevice = undefined));
  return sharedDevice;
}

/** Why this bundle cannot use this browser's GPU, and what to do. Nothing if it can. */
async function webgpuObstacle({ precision, manner, graphs }, needsHardware) {
  if (precision === "int8") return "it has no integer products for int8. Export the model as fp32";
  if (manner?.like && graphs.hidden === "model.onnx")
    return "its build of onnxruntime cannot open an optional input. Export without --like";
  const adapter = await gpuAdapter();
  if (!adapter) return "there is no adapter. Use a browser that has one, over HTTPS or localhost";
  if (needsHardware && (adapter.info?.isFallbackAdapter ?? adapter.isFallbackAdapter))
    return "a software adapter is slower than WebAssembly. Ask for it by name";
  if (precision === "fp16" && !adapter.features.has("shader-f16"))
    return "this adapter lacks shader-f16. Export the model as fp32";
}

/**
 * Plain "onnxruntime-web" has an older WebGPU provider, which gives wrong answers on these graphs.
 * No property names the build, but only the right one checks this option, before it reads a graph.
 */
async function buildObstacle(ort) {
  const executionProviders = [{ name: "webgpu", defaultBufferCacheMode: "invalid" }];
  const reply = await aloneInOrt(() =>
    ort.InferenceSession.create(new Uint8Array(1), { executionProviders, logSeverityLevel: 4 }),
  ).catch(String);
  if (/defaultBufferCacheMode/.test(reply)) return;
  return /no available backend(?!.*backend not found)/s.test(reply)
    ? `onnxruntime did not start (${reply}). Check that its .wasm and .mjs files are served`
    : "this is another build of onnxruntime. Import onnxruntime-web/webgpu";
}

/** Ways to read the files in `folder`, with errors that name the file. */
async function bundleFiles(folder, onProgress) {
  const place =
    IN_NODE && folder instanceof URL ? (await import("node:url")).fileURLToPath(folder) : folder;
  const path = (name) => `${String(place).replace(/\/$/, "")}/${name}`;
  let listed = {}; // each file's size and hash, once the manifest is read
  const read = async (name, receive, parse = (bytes) => bytes) => {
    try {
      if (IN_NODE) return parse(await (await import("node:fs/promises")).readFile(path(name)));
      // The server is asked each time, or the cache might mix the files of two exports.
      const response = await fetch(path(name), { cache: "no-cache" });
      if (!response.ok) throw new Error(`HTTP status ${response.status}`);
      const bytes = await receive(response);
      if (await differs(bytes, listed[name]?.sha256)) throw new Error("it is not the manifest's");
      return parse(bytes);
    } catch (cause) {
      const again = IN_NODE ? "Try again" : "Try again, or reload the page";
      const advice =
        name === "manifest.json"
          ? "Name a folder that xlnet-onnx export wrote."
          : `${again}. If it still fails, copy or export the whole bundle again.`;
      const error = new Error(`Cannot read ${path(name)} (${cause.message}). ${advice}`, { cause });
      throw Object.assign(error, { file: name });
    }
  };
  const whole = async (response) => new Uint8Array(await response.arrayBuffer());
  const json = (name) => read(name, whole, (bytes) => JSON.parse(new TextDecoder().decode(bytes)));
  // The total is the manifest's, because Content-Length counts compressed bytes or is absent.
  const receive = async ({ body }, total) => {
    const [reader, bytes] = [body.getReader(), new Uint8Array(total)];
    let loaded = 0;
    for (let part; !(part = await reader.read()).done; ) {
      if (loaded + part.value.length > total) throw new Error(`it has over ${total} bytes`);
      bytes.set(part.value, loaded);
      loaded += part.value.length;
      onProgress?.({ loaded, total });
    }
    if (loaded < total) throw new Error(`it has ${loaded} of ${total} bytes`);
    return bytes;
  };
  const manifest = await json("manifest.json");
  listed = manifest.files ?? {};
  return {
    manifest,
    json,
    graph: (name) => (IN_NODE ? path(name) : read(name, whole)),
    download: (name) => {
      const total = listed[name].bytes;
      onProgress?.({ loaded: 0, total });
      return read(name, (response) => receive(response, total));
    },
  };
}

/** Browsers offer hashes only over HTTPS or on localhost. */
async function differs(bytes, sha256) {
  if (!sha256 || !globalThis.crypto?.subtle) return false;
  const found = new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
  return Array.from(found, (byte) => byte.toString(16).padStart(2, "0")).join("") !== sha256;
}

const sum = (values) => values.reduce((total, value) => total + value, 0);

/** How many tokens a model with absolute positions reads. RoBERTa's count on from its padding. */
function positions({ max_position_embeddings: rows = Infinity, model_type, pad_token_id }) {
  return rows > 0 ? rows - (model_type.endsWith("roberta") ? pad_token_id + 1 : 0) : Infinity;
}

const POOL = {
  mean: (column) => sum(column) / column.length,
  max: (column) => Math.max(...column),
  cls_token: (column) => column[0],
  lasttoken: (column) => column.at(-1),
};

/** tokenizer.json says how transformers reads text. This changes it to the bundle's settings. */
function withSettings(description, manner, byAuthors) {
  const changed = structuredClone(description);
  const { model } = changed;
  if (!manner.special_tokens) {
    const isText = ({ special, content }) =>
      special &&
      /^(<(unk|\/?s|cls|sep|pad|mask|eod|eop)>|\[(UNK|CLS|SEP|PAD|MASK)\])$/.test(content);
    changed.added_tokens = description.added_tokens.filter((token) => !isText(token));
    for (const { id, content } of description.added_tokens.filter(isText)) {
      // No word holds a space, so this piece is never matched. The authors do match <eop>.
      if (model.type === "Unigram" && content !== "<eop>" && model.vocab[id])
        model.vocab[id][0] = ` ${content}`;
    }
  }
  if (byAuthors) {
    const cutters = changed.pre_tokenizer.pretokenizers;
    if (cutters.length === 1 && cutters[0].prepend_scheme === "always")
      cutters.unshift({ type: "WhitespaceSplit" });
    // The authors never keep a piece that ends in a digit and a comma.
    for (const entry of model.type === "Unigram" ? model.vocab : []) {
      if (/\d,$/.test(entry[0]) && entry[1] > -100) entry[1] -= 100;
    }
  }
  return changed;
}

/** What a sentence-transformers model does after the last layer, or null for any other model. */
async function readSteps({ files, config }, settings, readJson) {
  if (!("modules.json" in files)) return null;
  const optional = async (name) => (name in files ? readJson(name) : {});
  const [, pooler, ...rest] = await readJson("modules.json");
  if (!pooler) return null; // a cross-encoder
  const model = await optional("config_sentence_transformers.json");
  const pooling = await optional(`${pooler.path}/config.json`);
  const own = await optional("sentence_bert_config.json");
  const flagged = Object.keys(pooling).filter(
    (key) => key.startsWith("pooling_mode_") && pooling[key],
  );
  const modes = [
    pooling.pooling_mode ?? flagged.map((key) => key.replace(/^pooling_mode_|_tokens$/g, "")),
  ].flat();
  const mode = modes[0] === "cls" ? "cls_token" : modes[0];
  const { text, common } = own.processing_kwargs ?? {};
  const given = [own.model_args, own.tokenizer_args, own.config_args, text, common];
  const { max_length, ...others } = Object.assign({}, ...given);
  const lacking =
    Object.keys(others)[0] ||
    rest.find(({ type }) => !type.endsWith(".Normalize"))?.type ||
    ((modes.length !== 1 || !Object.hasOwn(POOL, mode)) && `pooling by ${modes.join(" and ")}`) ||
    (model.default_prompt_name && "a prompt") ||
    (own.do_lower_case && "lower case");
  const limits = [settings.model_max_length, positions(config)].filter((limit) => limit > 0);
  return {
    mode,
    lacking,
    normalize: rest.length > 0,
    dimensions: model.truncate_dim ?? undefined,
    maxLength: max_length ?? own.max_seq_length ?? Math.min(...limits),
  };
}
