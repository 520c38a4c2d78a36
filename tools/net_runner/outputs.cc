#include "doppio/tools/net_runner/outputs.h"

#include <filesystem>
#include <iostream>
#include <system_error>

#include "doppio/core/base/text.h"
#include "doppio/runtime/files.h"
#include "doppio/runtime/io/output_file.h"
#include "doppio/runtime/io/place.h"
#include "doppio/runtime/io/table.h"
#include "doppio/tools/common/command_line.h"

namespace doppio::tools {
namespace {

namespace fs = std::filesystem;

bool HoldsOneTensor(const std::string& file) {
  const std::string extension = io::ExtensionOf(file);
  return extension == ".npy" || extension == ".pb" || extension == ".png";
}

void RequireFormats(const Request& request) {
  const std::string& file = request.output_file;
  const std::string extension = io::ExtensionOf(file);
  Require(extension.empty() || extension == ".npz" || extension == ".safetensors" ||
              io::IsTable(file) || HoldsOneTensor(file),
          file, ": Doppio writes no ", extension,
          " files; end the name in .npz, .safetensors, .csv, .tsv, .png, .npy or .pb");
  io::At(request.dot, [&] { io::RefuseOtherExtensions(request.dot, {".dot", ".txt"}); });
  for (const std::string& json : {request.report, request.trace})
    io::At(json, [&] { io::RefuseOtherExtensions(json, {".json", ".txt"}); });
}

void RequireFits(const std::string& file, size_t outputs) {
  Require(!HoldsOneTensor(file) || outputs == 1, file, " can hold one tensor, and there are ",
          outputs, " outputs; choose one with --output, or save an .npz");
}

// One path component, different for each blob. Since '%' is escaped, "%~" marks only a name that is
// empty or was shortened, and the blob's position tells those apart.
std::string FileNameOf(const std::string& blob, size_t position) {
  constexpr size_t kMaxBytes = 230;
  constexpr std::string_view kHex = "0123456789ABCDEF";
  std::string name;
  for (const unsigned char c : blob) {
    if (c < ' ' || c == '/' || c == '\\' || c == '%' || (c == '.' && name.empty())) {
      name += {'%', kHex[c >> 4], kHex[c & 15]};
    } else {
      name += static_cast<char>(c);
    }
  }
  if (!name.empty() && name.size() <= kMaxBytes) return name;
  size_t end = std::min(name.size(), kMaxBytes);
  while (end > 0 && (name[end] & 0xC0) == 0x80) --end;  // Not inside a UTF-8 character.
  return StrCat(name.substr(0, end), "%~", position);
}

std::vector<std::string> TensorNames(const Workspace& workspace) {
  std::vector<std::string> names = workspace.Names();
  std::erase_if(names, [&](const std::string& name) { return !workspace.Get(name).is_tensor(); });
  return names;
}

void PrintTensor(const std::string& name, const Tensor& tensor) {
  std::cout << (Escaped(name) == name ? name : Quoted(name)) << ": " << tensor.spec();
  const Quantization& quantization = tensor.quantization();
  if (quantization.axis >= 0) {
    const Shape slices = {std::ssize(quantization.scales)};
    std::cout << ", axis " << quantization.axis << ", scales "
              << Tensor::From(slices, quantization.scales) << ", zero points "
              << Tensor::From(slices, quantization.zero_points);
  } else if (!quantization.scales.empty()) {
    std::cout << ", scale " << Tensor::From({}, quantization.scales) << ", zero point "
              << quantization.zero_points.front();
  }
  std::cout << '\n' << tensor << '\n';
}

void SaveToFile(const NamedTensors& tensors, const std::string& file) {
  RequireFits(file, tensors.size());
  if (HoldsOneTensor(file)) {
    SaveTensor(tensors.begin()->second, file);
  } else {
    SaveTensors(tensors, file);
  }
}

void PrepareFolder(const fs::path& folder, const std::vector<std::string>& outputs) {
  std::error_code error;
  fs::create_directories(folder, error);
  Require(!error, folder.native(), ": cannot make the folder: ", error.message());
  RequireWritable(folder / FileNameOf("", 0));
  for (size_t i = 0; i < outputs.size(); ++i) RequireWritable(folder / FileNameOf(outputs[i], i));
}

}  // namespace

void PrepareDestinations(const Request& request, const std::vector<std::string>& outputs) {
  RequireFormats(request);
  std::vector<std::string> files = {request.dot};
  if (request.runs_net()) {
    if (!request.options.keep_all) RequireFits(request.output_file, outputs.size());
    if (!request.output_folder.empty()) PrepareFolder(request.output_folder, outputs);
    files.insert(files.end(), {request.output_file, request.report, request.trace});
  }
  std::erase(files, "");
  // A file of feeds may be replaced: that is how state passes from one command to the next.
  Strings sources = ListOf("weights");
  sources.insert(sources.end(), {request.net, request.init_net, request.plan, request.resume_from});
  CheckDestinations(files, sources);
}

void DeliverOutputs(const Request& request, const std::vector<std::string>& outputs,
                    const Workspace& workspace) {
  if (request.timed && !request.names_outputs() && !request.saves_outputs()) return;
  const std::vector<std::string> names =
      request.options.keep_all ? TensorNames(workspace) : outputs;
  // They stay on their devices, and come to the host one at a time.
  NamedTensors tensors;
  for (const std::string& name : names) {
    const Blob blob = workspace.Get(name);
    if (blob.is_tensor()) {
      tensors[name] = blob.tensor();
    } else {
      Require(!request.names_outputs(), "--output: the blob '", Escaped(name),
              "' does not hold a tensor");
      Warn(StrCat("the output '", Escaped(name), "' does not hold a tensor, and is left out"));
    }
  }
  for (size_t i = 0; i < names.size(); ++i) {
    const auto found = tensors.find(names[i]);
    if (found == tensors.end()) continue;
    if (!request.saves_outputs()) PrintTensor(names[i], found->second);
    if (!request.output_folder.empty()) {
      SaveBlob(names[i], found->second, fs::path(request.output_folder) / FileNameOf(names[i], i));
    }
  }
  // Last, so that any other failure leaves this file as it was.
  FlushStandardOutput();
  if (!request.output_file.empty()) SaveToFile(tensors, request.output_file);
}

}  // namespace doppio::tools
