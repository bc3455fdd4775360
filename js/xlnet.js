// Runs a bundle from `xlnet-onnx export`, from text to labels and vectors, in Node or a browser.
// docs/javascript.md says how, and where it differs from Python.
import { Tokenizer } from "@huggingface/tokenizers";

const FORMAT_VERSION = 2;
const WINDOW = 512;
const LONGEST_WINDOW = 4096;
const POOLINGS = ["mean", "cls", "max"];

/**
 * @param ort the module onnxruntime-node or onnxruntime-web
 * @param {string | URL} folder the bundle: a path in Node, an address in a browser
 * @param options onnxruntime's session options
 */
export async function load(ort, folder, options = {}) {
  const inNode = typeof process === "object" && !!process.versions?.node;
  const place =
    inNode && folder instanceof URL ? (await import("node:url")).fileURLToPath(folder) : folder;
  const path = (name) => `${String(place).replace(/\/$/, "")}/${name}`;
  const readJson = async (name) => {
    try {
      if (inNode)
        return JSON.parse(await (await import("node:fs/promises")).readFile(path(name), "utf8"));
      const response = await fetch(path(name));
      if (!response.ok) throw new Error(`HTTP status ${response.status}`);
      return await response.json();
    } catch (cause) {
      throw new Error(
        `Cannot read ${path(name)} (${cause.message}). Name a folder that xlnet-onnx export wrote.`,
        { cause },
      );
    }
  };
  const manifest = await readJson("manifest.json");
  if (!(manifest.format_version <= FORMAT_VERSION)) {
    throw new Error(
      `${folder} is not a bundle of version ${FORMAT_VERSION} or below. Update xlnet.js.`,
    );
  }
  const [description, settings] = await Promise.all(
    ["tokenizer.json", "tokenizer_config.json"].map(readJson),
  );
  const weights = inNode
    ? {}
    : { externalData: [{ path: "weights.bin", data: path("weights.bin") }] };
  const open = (role) =>
    ort.InferenceSession.create(path(manifest.graphs[role]), { ...weights, ...options });
  const steps = await readSteps(manifest, settings, readJson);
  return new Bundle(ort, manifest, description, steps, open);
}

class Bundle {
  #ort;
  #manner;
  #tokenizer;
  #layout;
  #steps;
  #open;
  #sessions = {};

  constructor(ort, manifest, description, steps, open) {
    this.manifest = manifest;
    this.classifies = manifest.config.architectures[0].endsWith("SequenceClassification");
    this.#manner = { like: null, segment_ids: true, special_tokens: false, ...manifest.manner };
    this.#tokenizer = new Tokenizer(inManner(description, this.#manner), {});
    [this.#ort, this.#layout, this.#steps, this.#open] = [
      ort,
      description.post_processor,
      steps,
      open,
    ];
  }

  /** The ids and segment ids of a text, or of it and `pair`. `maxLength` cuts their ends. */
  encode(text, { pair, maxLength = Infinity } = {}) {
    // To transformers, an empty second text is none.
    const texts = pair === undefined || (pair === "" && this.#manner.like) ? [text] : [text, pair];
    if (texts.some((each) => typeof each !== "string"))
      throw new TypeError("Give the text as a string.");
    const template = this.#layout[texts.length === 1 ? "single" : "pair"];
    const room = maxLength - template.length + texts.length;
    if (!(room >= texts.length))
      throw new RangeError(`maxLength is ${maxLength}. Give a larger number.`);
    const [first, second = []] = texts.map(
      (each) => this.#tokenizer.encode(each, { add_special_tokens: false }).ids,
    );
    // The longer text is cut first. An odd token goes to the first; in transformers, to the longer.
    const odd = !this.#manner.like || first.length > second.length;
    const A = first.slice(0, Math.max(room - second.length, Math.floor((room + odd) / 2)));
    const parts = { A, B: second.slice(0, room - A.length) };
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
    const logits = Array.from((await this.#run("logits", text, options)).logits.data);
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
    const { data, dims } = (await this.#run("hidden", text, { ...options, maxLength }))
      .last_hidden_state;
    const [, length, width] = dims;
    const vector = Float32Array.from({ length: width }, (_, d) =>
      POOL[steps.mode](Array.from({ length }, (_, t) => data[t * width + d])),
    );
    const norm = (normalize ?? steps.normalize) ? Math.max(Math.hypot(...vector), 1e-12) : 1;
    return vector.map((value) => value / norm);
  }

  async #run(role, text, options) {
    const { ids, segmentIds } = this.encode(text, options);
    const positions = this.manifest.config.max_position_embeddings ?? Infinity;
    const limit = Math.min(
      this.#manner.like ? LONGEST_WINDOW : WINDOW,
      positions > 0 ? positions : Infinity,
    );
    if (ids.length > limit) {
      throw new RangeError(
        `The text has ${ids.length} tokens, and one window holds ${limit}. ` +
          `Give maxLength: ${limit} to cut it, or use Python, which reads all of it.`,
      );
    }
    const row = (values) =>
      new this.#ort.Tensor("int64", BigInt64Array.from(values, BigInt), [1, ids.length]);
    const session = await (this.#sessions[role] ??= this.#open(role));
    return session.run({
      input_ids: row(ids),
      attention_mask: row(ids.map(() => 1)),
      token_type_ids: row(segmentIds),
    });
  }
}

const sum = (values) => values.reduce((total, value) => total + value, 0);

const POOL = {
  mean: (column) => sum(column) / column.length,
  max: (column) => Math.max(...column),
  cls_token: (column) => column[0],
  lasttoken: (column) => column.at(-1),
};

/** tokenizer.json says how transformers reads text. This changes it to the bundle's manner. */
function inManner(description, manner) {
  const changed = structuredClone(description);
  const { model } = changed;
  if (!manner.special_tokens) {
    const isText = ({ special, content }) =>
      special &&
      /^(<(unk|\/?s|cls|sep|pad|mask|eod|eop)>|\[(UNK|CLS|SEP|PAD|MASK)\])$/.test(content);
    changed.added_tokens = description.added_tokens.filter((token) => !isText(token));
    for (const { id, content } of description.added_tokens.filter(isText)) {
      // No word holds a space, so this piece is never matched. The authors do match <eop>.
      if (model.type === "Unigram" && content !== "<eop>") model.vocab[id][0] = ` ${content}`;
    }
  }
  if (!manner.like && model.type !== "WordPiece") {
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
  const pooling = await optional(`${pooler.path}/config.json`);
  const own = await optional("sentence_bert_config.json");
  const flagged = Object.keys(pooling).filter(
    (key) => key.startsWith("pooling_mode_") && pooling[key],
  );
  const modes = [
    pooling.pooling_mode ?? flagged.map((key) => key.replace(/^pooling_mode_|_tokens$/g, "")),
  ].flat();
  const mode = modes[0] === "cls" ? "cls_token" : modes[0];
  const lacking =
    rest.find(({ type }) => !type.endsWith(".Normalize"))?.type ||
    ((modes.length !== 1 || !Object.hasOwn(POOL, mode)) && `pooling by ${modes.join(" and ")}`) ||
    ((await optional("config_sentence_transformers.json")).default_prompt_name && "a prompt") ||
    (own.do_lower_case && "lower case");
  const limits = [settings.model_max_length, config.max_position_embeddings].filter(
    (limit) => limit > 0,
  );
  return {
    mode,
    lacking,
    normalize: rest.length > 0,
    maxLength: own.max_seq_length ?? Math.min(...limits),
  };
}
