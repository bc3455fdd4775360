// From a text to its label with onnxruntime alone, on a folder from `export --standalone`.
//
//   classify FOLDER "A fine film." ["A second text."]
//
// `make test-cpp` builds it against conda-forge's onnxruntime-cpp.

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <iostream>
#include <string>
#include <vector>

Ort::Value bytes_of(const std::string& text) {
  const int64_t size = text.size();
  auto tensor = Ort::Value::CreateTensor<uint8_t>(Ort::AllocatorWithDefaultOptions(), &size, 1);
  std::copy(text.begin(), text.end(), tensor.GetTensorMutableData<uint8_t>());
  return tensor;
}

void classify(const std::filesystem::path& folder, const std::string& text, const std::string& pair) {
  Ort::Env environment;
  environment.DisableTelemetryEvents();
  Ort::Session tokenizer(environment, (folder / "tokenizer.onnx").c_str(), Ort::SessionOptions());
  Ort::Session model(environment, (folder / "model.onnx").c_str(), Ort::SessionOptions());
  const auto about = [&](const std::string& key) {
    Ort::AllocatorWithDefaultOptions allocator;
    const auto value = model.GetModelMetadata().LookupCustomMetadataMapAllocated(key.c_str(), allocator);
    return std::string(value ? value.get() : "");
  };
  if (about("problem_type") != "single_label_classification")
    throw std::runtime_error("This example needs a classifier with one label for each text.");

  // The tokenizer's outputs are the model's inputs, under the same names.
  const std::vector<std::string> names = model.GetInputNames();
  std::vector<const char*> inputs;
  for (const auto& name : names) inputs.push_back(name.c_str());
  const char* text_names[] = {"text", "text_pair"};
  const Ort::Value texts[] = {bytes_of(text), bytes_of(pair)};
  const auto row = tokenizer.Run({}, text_names, texts, 2, inputs.data(), inputs.size());
  if (row[0].GetTensorTypeAndShapeInfo().GetElementCount() > std::stoul(about("max_length")))
    throw std::runtime_error("The text is over " + about("max_length") + " tokens. Split it.");

  const char* output = "logits";
  const auto outputs = model.Run({}, inputs.data(), row.data(), row.size(), &output, 1);
  const float* logits = outputs[0].GetTensorData<float>();
  const float* end = logits + outputs[0].GetTensorTypeAndShapeInfo().GetElementCount();
  const float* best = std::max_element(logits, end);
  double total = 0;  // the softmax of the best is 1 over this
  for (const float* logit = logits; logit != end; logit++) total += std::exp(*logit - *best);
  std::cout << about("label." + std::to_string(best - logits)) << '\t' << 1 / total << '\n';
}

int main(int count, char** words) try {
  if (count != 3 && count != 4) throw std::runtime_error("Usage: classify FOLDER TEXT [PAIR]");
  classify(words[1], words[2], count == 4 ? words[3] : "");
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
