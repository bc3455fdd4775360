// XLNet's forward pass in plain JavaScript (Node 20, no packages), written from spec.md and
// conformance.md alone. It has the language model and the bare model, in float64. To check it:
//
//   xlnet-ref check-port --tolerance 1e-10 -- node port.mjs
//
// A matrix is an array of Float64Array rows. The letters are the spec's: T tokens, M of memory,
// D the model's width, H heads of width E; i is the position of a row, and j that of a key.

import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { deserialize, serialize } from "node:v8";

class Unsupported extends Error {}

// ---- Arithmetic

const range = (n) => Array.from({ length: n }, (_, i) => i);
const add = (a, b) => a.map((value, d) => value + b[d]);
const transpose = (w) => range(w[0].length).map((o) => Float64Array.from(w, (row) => row[o]));

/** Cuts a flat array into n equal parts, without copying. */
const split = (flat, n) =>
  range(n).map((i) => flat.subarray((i * flat.length) / n, ((i + 1) * flat.length) / n));

function dot(a, b, from = 0, to = a.length) {
  let sum = 0;
  for (let d = from; d < to; d++) sum += a[d] * b[d];
  return sum;
}

/** W x, for a W of [outputs, inputs]. */
const project = (weight, x) => new Float64Array(weight.length).map((_, o) => dot(weight[o], x));
const dense = ({ weight, bias }, x) => add(project(weight, x), bias);

/** W x for each row, in one flat array, which attention's inner loops read fastest. */
function projectAll(weight, rows) {
  const flat = new Float64Array(rows.length * weight.length);
  rows.forEach((x, n) => flat.set(project(weight, x), n * weight.length));
  return flat;
}

function layerNorm({ weight, bias }, x, eps) {
  const mean = x.reduce((sum, value) => sum + value) / x.length;
  const centred = x.map((value) => value - mean);
  const sigma = Math.sqrt(dot(centred, centred) / x.length + eps);
  return centred.map((value, d) => (weight[d] * value) / sigma + bias[d]);
}

/** JavaScript has no erf, so this sums Φ(x) = 1/2 + φ(x) (x + x³/3 + x⁵/(3·5) + ...). */
function normalCdf(x) {
  if (Math.abs(x) > 9) return x > 0 ? 1 : 0; // The tail is below 1e-18.
  let sum = x;
  for (let n = 3, term = x; Math.abs(term) > 1e-17 * Math.abs(sum); n += 2) {
    term *= (x * x) / n;
    sum += term;
  }
  return 0.5 + (sum * Math.exp((-x * x) / 2)) / Math.sqrt(2 * Math.PI);
}

const ACTIVATIONS = {
  gelu: (x) => x * normalCdf(x),
  gelu_new: (x) => (x * (1 + Math.tanh(Math.sqrt(2 / Math.PI) * (x + 0.044715 * x ** 3)))) / 2,
  relu: (x) => Math.max(x, 0),
};

// ---- The model

/** R(i - j) for every offset, from 1 - T up to M + T - 1: offset n is at index n + T - 1. */
function sinusoids({ d_model: D, clamp_len }, M, T, reversed) {
  const limit = clamp_len > 0 ? clamp_len : Infinity;
  const frequencies = range(D / 2).map((d) => 10000 ** ((-2 * d) / D));
  return range(M + 2 * T - 1).map((index) => {
    const offset = Math.max(-limit, Math.min(limit, index - (T - 1)));
    const angles = frequencies.map((f) => (reversed ? -offset : offset) * f);
    return Float64Array.from([...angles.map(Math.sin), ...angles.map(Math.cos)]);
  });
}

/** One row's attention. `sees(j)` is its mask, and `keys` is what all rows of the layer share. */
function attention({ n_head: H, d_head: E }, layer, keys, x, { i, sees }) {
  const { k, value, r, segment, T, visible, score } = keys;
  const HE = H * E, scale = 1 / Math.sqrt(E);
  const q = project(layer.q, x), mixed = new Float64Array(HE);
  const qu = add(q, layer.u), qv = add(q, layer.v), qb = add(q, layer.b);
  // Hidden keys are left out, not given a low score: a row that sees none attends to nothing.
  let count = 0;
  for (let j = 0; j < segment.length; j++) if (sees(j)) visible[count++] = j;
  for (let head = 0; head < H; head++) {
    const from = head * E, to = from + E;
    const same = dot(qb, layer.s[0], from, to), other = dot(qb, layer.s[1], from, to);
    let max = -Infinity, total = 0;
    for (let n = 0; n < count; n++) {
      const j = visible[n], key = j * HE, offset = (i - j + T - 1) * HE;
      let sum = segment[i] === segment[j] ? same : other;
      for (let e = from; e < to; e++) sum += qu[e] * k[key + e] + qv[e] * r[offset + e];
      score[n] = sum * scale;
      if (score[n] > max) max = score[n]; // Subtracted below, so that exp cannot overflow.
    }
    for (let n = 0; n < count; n++) {
      const weight = Math.exp(score[n] - max), key = visible[n] * HE;
      for (let e = from; e < to; e++) mixed[e] += weight * value[key + e];
      total += weight;
    }
    if (count > 0) for (let e = from; e < to; e++) mixed[e] /= total;
  }
  return project(layer.o, mixed);
}

/** One row through one layer. Both streams use it, with the same weights. */
function update(config, layer, keys, x, row) {
  const eps = config.layer_norm_eps;
  const m = layerNorm(layer.attentionNorm, add(x, attention(config, layer, keys, x, row)), eps);
  const active = dense(layer.expand, m).map(ACTIVATIONS[config.ff_activation]);
  return layerNorm(layer.feedForwardNorm, add(m, dense(layer.contract, active)), eps);
}

/** The position and mask of each row of the content stream, and of the query stream. */
function streamRows(config, text, real, M, T) {
  const causal = config.attn_type === "uni";
  const reach = (i, j) => !causal || (i - j >= 0 && (!config.same_length || i - j <= M));
  const hidden = text.perm_mask; // It has no columns for memory, which every order may see.
  const order = (i, j) => j < M || !hidden || hidden[(i - M) * T + (j - M)] === 0;
  const query = (i, j) => real[j] && reach(i, j) && order(i, j);
  const row = (i, seesItself) => ({ i, sees: (j) => (seesItself && j === i) || query(i, j) });
  const slots = text.target_mapping && split(text.target_mapping, text.target_mapping.length / T);
  // An unused slot may give anything, so it stands at the first token.
  const targets = slots?.map((oneHot) => row(M + Math.max(oneHot.indexOf(1), 0), false));
  return { content: range(T).map((t) => row(M + t, true)), targets };
}

/** One text of a batch. Its memory has each layer's earlier inputs, and which of them are real. */
function forward(model, text, memory, reversed) {
  const { config } = model;
  const T = text.input_ids.length, M = memory?.real.length ?? 0;
  const real = [...(memory?.real ?? []), ...(text.attention_mask ?? Array(T).fill(1))].map(Boolean);
  const segment = new Float64Array(M + T); // Memory has segment id 0, whatever its tokens had.
  segment.set(text.token_type_ids ?? [], M);
  const { content, targets } = streamRows(config, text, real, M, T);
  const R = sinusoids(config, M, T, reversed);
  const scratch = { visible: new Int32Array(M + T), score: new Float64Array(M + T) };
  // A reuse_len or mem_len of null or 0 sets no limit.
  const keep = (items) => items.slice(0, M + (config.reuse_len || T)).slice(-(config.mem_len || 0));

  let h = Array.from(text.input_ids, (id) => model.embedding[id]);
  let g = targets?.map(() => model.queryStart);
  const next = { real: keep(real), states: [] };
  for (const [n, layer] of model.layers.entries()) {
    const kv = [...(memory?.states[n] ?? []), ...h];
    next.states.push(keep(kv));
    const k = projectAll(layer.k, kv), value = projectAll(layer.value, kv);
    const keys = { k, value, r: projectAll(layer.r, R), segment, T, ...scratch };
    h = h.map((x, t) => update(config, layer, keys, x, content[t]));
    g = g?.map((x, p) => update(config, layer, keys, x, targets[p]));
  }
  return { rows: (g ?? h).map((x) => (model.head ? dense(model.head, x) : x)), next };
}

// ---- Files

/** Gives { NAME: { shape, data } }, with integers as floats too. */
function readTensors(path) {
  const file = readFileSync(path);
  const start = 8 + Number(file.readBigUInt64LE(0));
  const { __metadata__, ...header } = JSON.parse(file.toString("utf8", 8, start));
  const tensors = {};
  for (const [name, { dtype, shape, data_offsets: [from, to] }] of Object.entries(header)) {
    const Type = { F64: Float64Array, I64: BigInt64Array }[dtype];
    if (!Type) throw new Unsupported(`the dtype ${dtype}`);
    const { buffer } = new Uint8Array(file.subarray(start + from, start + to)); // An aligned copy.
    tensors[name] = { shape, data: Float64Array.from(new Type(buffer), Number) };
  }
  return tensors;
}

function writeTensor(path, name, shape, rows) {
  const data = Buffer.concat(rows.map((row) => Buffer.from(row.buffer)));
  const entry = { dtype: "F64", shape, data_offsets: [0, data.length] };
  const header = Buffer.from(JSON.stringify({ [name]: entry }));
  const length = Buffer.alloc(8);
  length.writeBigUInt64LE(BigInt(header.length));
  writeFileSync(path, Buffer.concat([length, header, data]));
}

function load(folder) {
  const config = { mem_len: 512, ...JSON.parse(readFileSync(join(folder, "config.json"))) };
  const [architecture] = config.architectures;
  const hasHead = architecture === "XLNetLMHeadModel";
  if (!hasHead && architecture !== "XLNetModel") throw new Unsupported(`the head ${architecture}`);
  if (!ACTIVATIONS[config.ff_activation]) throw new Unsupported(config.ff_activation);

  const tensors = readTensors(join(folder, "model.safetensors"));
  const tensor = (name) => tensors[hasHead ? `transformer.${name}` : name];
  const vector = (name) => tensor(name).data;
  const matrix = (name) => split(vector(name), tensor(name).shape[0]);
  const norm = (name) => ({ weight: vector(`${name}.weight`), bias: vector(`${name}.bias`) });
  const linear = (name) => ({ weight: matrix(`${name}.weight`), bias: vector(`${name}.bias`) });
  const layers = range(config.n_layer).map((n) => {
    const attn = `layer.${n}.rel_attn`, ff = `layer.${n}.ff`;
    // All five projections are stored as D × HE, so only `o` is [outputs, inputs] already.
    const [q, k, value, r] = ["q", "k", "v", "r"].map((w) => transpose(matrix(`${attn}.${w}`)));
    const [u, v, b] = ["r_w_bias", "r_r_bias", "r_s_bias"].map((w) => vector(`${attn}.${w}`));
    return {
      q, k, value, r, u, v, b, o: matrix(`${attn}.o`), s: matrix(`${attn}.seg_embed`),
      expand: linear(`${ff}.layer_1`), contract: linear(`${ff}.layer_2`),
      attentionNorm: norm(`${attn}.layer_norm`), feedForwardNorm: norm(`${ff}.layer_norm`),
    };
  });
  const embedding = matrix("word_embedding.weight");
  const head = hasHead && { weight: embedding, bias: tensors["lm_loss.bias"].data };
  return { config, embedding, queryStart: vector("mask_emb"), layers, head };
}

// ---- The protocol

const KEYS = ["model", "inputs", "outputs", "memory_in", "memory_out"];
const INPUTS = ["input_ids", "attention_mask", "token_type_ids", "perm_mask", "target_mapping"];

function refuseOthers(given, known) {
  const unknown = Object.keys(given).find((name) => !known.includes(name));
  if (unknown) throw new Unsupported(unknown);
}

function call(request) {
  refuseOthers(request, KEYS); // Such as gradients and dropout_seed.
  const model = load(request.model);
  const inputs = readTensors(request.inputs);
  refuseOthers(inputs, INPUTS);
  const [B] = inputs.input_ids.shape;
  if (model.config.bi_data && B % 2) throw new Error("bi_data needs an even batch");
  const earlier = request.memory_in ? deserialize(readFileSync(request.memory_in)) : [];

  const results = range(B).map((b) => {
    const text = Object.entries(inputs).map(([name, { data }]) => [name, split(data, B)[b]]);
    return forward(model, Object.fromEntries(text), earlier[b], model.config.bi_data && b >= B / 2);
  });
  const rows = results.flatMap((result) => result.rows);
  const name = model.head ? "logits" : "last_hidden_state";
  writeTensor(request.outputs, name, [B, rows.length / B, rows[0].length], rows);
  if (request.memory_out) writeFileSync(request.memory_out, serialize(results.map((r) => r.next)));
}

for await (const line of createInterface({ input: process.stdin })) {
  let answer = { ok: true };
  try {
    call(JSON.parse(line));
  } catch (error) {
    answer = error instanceof Unsupported ? { unsupported: error.message } : { error: error.stack };
  }
  console.log(JSON.stringify(answer));
}
