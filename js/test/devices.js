// Runs in the browser: which device each request gets, and how many shaders then ran.
import * as ort from "onnxruntime-web/webgpu";
import { load } from "../xlnet.js";

let shaders = 0;
const { dispatchWorkgroups } = GPUComputePassEncoder.prototype;
GPUComputePassEncoder.prototype.dispatchWorkgroups = function (...sizes) {
  shaders += 1;
  return dispatchWorkgroups.apply(this, sizes);
};

const pretend = (type, key, value) =>
  Object.defineProperty(type.prototype, key, { get: () => value, configurable: true });

export async function devices({ short, long }) {
  const models = [];
  async function use(name, options, build = ort) {
    try {
      const model = await load(build, `/cases/${name}`, options);
      const [chosen, before] = [model.device, shaders];
      // onnxruntime has one attention shader for short texts and another for long ones.
      const calls = [
        model.classifies && model.classify(long, { maxLength: 512 }),
        model.embed(short),
      ];
      await Promise.allSettled(calls); // or the next case would count a late call's shaders
      const [classified, vector] = await Promise.all(calls);
      models.push(model); // releasing the last session would drop the slowly compiled shaders
      const ran = { chosen, device: model.device, shaders: shaders - before };
      return { ...ran, scores: classified.scores, vector: Array.from(vector) };
    } catch (error) {
      return { error: error.message };
    }
  }
  const webgpu = { device: "webgpu" };
  const found = {};
  for (const name of ["bundle", "like", "bert", "int8", "fp16", "vectors"])
    found[`webgpu ${name}`] = await use(name, webgpu);
  found["software"] = await use("bundle");
  found["providers"] = await use("bundle", { executionProviders: ["wasm"] });
  found["optional input"] = await use("vectors");
  found["together"] = await Promise.all([use("bundle", webgpu), use("bert", webgpu)]);

  pretend(GPUAdapterInfo, "isFallbackAdapter", false);
  found["hardware"] = await use("bundle");
  found["hardware cpu"] = await use("bundle", { device: "cpu" });
  found["hardware int8"] = await use("int8");
  found["hardware fp16"] = await use("fp16");
  const plain = await import("onnxruntime-web");
  found["hardware plain build"] = await use("bundle", {}, plain);
  found["webgpu plain build"] = await use("bundle", webgpu, plain);

  // An adapter that claims float16 and lacks it makes the real provider fail in a run.
  const { requestAdapter } = GPU.prototype;
  const failing = async (options) => {
    navigator.gpu.requestAdapter = async () => {
      navigator.gpu.requestAdapter = requestAdapter;
      return { features: new Set(["shader-f16"]) };
    };
    return use("fp16", { ...options, logSeverityLevel: 4 });
  };
  found["hardware failing"] = await failing({});
  found["webgpu failing"] = await failing(webgpu);

  navigator.gpu.requestAdapter = async () => null;
  found["no adapter"] = await use("bundle");
  found["webgpu no adapter"] = await use("bundle", webgpu);
  await Promise.all(models.map((model) => model.release()));
  return found;
}
