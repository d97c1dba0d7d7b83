// Runs an export's plan on a device, at any sizes. Include it to call the model from a program of your own.
#pragma once

#include <dlfcn.h>

#include <utility>

#include "arrays.h"
#include "device.h"

namespace runner {

class Model {
public:
    // `libraries` is the folder of the kernels' libraries.
    Model(const std::string& folder, const std::string& libraries, int device = 0)
        : plan(Cursor{ReadFile(folder + "/plan.json").c_str()}), device_(device), libraries_(libraries) {
        const std::string constants = ReadFile(folder + "/" + plan["constants"].text);
        constants_ = device_.Upload(constants.data(), constant_bytes_ = constants.size(), true);
    }

    // Inputs that the model updates are changed. A refusal is a std::runtime_error.
    std::vector<Array> Run(std::vector<Array>& inputs) {
        const Sizes sizes = Bound(inputs);
        faults_.clear(), Finish();
        Tensors given;
        for (const Array& x : inputs) given.push_back({device_.Upload(x.bytes.data(), x.bytes.size(), false), x.shape});
        const Tensors results = Graph(plan, given, sizes);
        Finish();
        std::vector<Array> outputs;
        for (const Json& info : plan["outputs"]) {
            const Tensor& result = results[outputs.size()];
            std::string bytes(Count(result.shape) * Width(info["dtype"].text), 0);
            device_.Download(bytes.data(), result.memory, bytes.size());
            outputs.push_back({info["dtype"].text, result.shape, std::move(bytes)});
        }
        for (const Json& update : plan["updates"]) {
            const size_t n = update["input"].number;
            device_.Download(inputs.at(n).bytes.data(), given.at(n).memory, inputs.at(n).bytes.size());
        }
        return outputs;
    }

    const Json plan;

private:
    struct Tensor {
        Memory memory;
        Shape shape;
    };
    using Tensors = std::vector<Tensor>;
    struct Tiling {
        void (*launch)(uint32_t blocks, aclrtStream, uint8_t** arguments);
        Memory data;
        uint64_t workspace;
        uint32_t blocks;
    };
    static constexpr int64_t SYSTEM_WORKSPACE = 16 << 20;  // which only an operator project's launch needs
    static constexpr size_t MOST_TILINGS = 4096;

    static void Flatten(const Json& value, std::vector<long double>& numbers) {
        if (value.kind == Json::NUMBER) numbers.push_back(value.number);
        for (const Json& item : value) Flatten(item, numbers);
    }

    Sizes Bound(const std::vector<Array>& inputs) const {
        Sizes sizes{{}, &plan["named_sizes"]};
        if (inputs.size() != plan["inputs"].items.size()) Fail("the model takes another number of inputs");
        for (size_t n = 0; n < inputs.size(); n++) {
            const Json &info = plan["inputs"].items[n], &dims = info["shape"];
            const Array& x = inputs[n];
            const std::string name = "input '" + info["name"].text + "'";
            if (x.dtype != info["dtype"].text || x.shape.size() != dims.items.size() ||
                int64_t(x.bytes.size()) != Count(x.shape) * Width(x.dtype)) {
                Fail(name + " has to be " + info["dtype"].text + " of rank " + std::to_string(dims.items.size()));
            }
            for (size_t axis = 0; axis < x.shape.size(); axis++) sizes.emplace(dims.items[axis].text, x.shape[axis]);
            if (const Shape wanted = ShapeOf(dims, sizes); wanted != x.shape) {
                Fail(name + " has the shape " + Text(x.shape) + ", and needs " + Text(wanted));
            }
            if (const Json* assumed = plan["assumed_values"].Find(info["name"].text)) {
                std::vector<long double> numbers;
                Flatten(*assumed, numbers);
                bool same = int64_t(numbers.size()) == Count(x.shape);
                for (size_t at = 0; same && at < numbers.size(); at++) same = double(numbers[at]) == double(x[at]);
                if (!same) Fail(name + " was exported for other values; export it again with --input");
            }
        }
        return sizes;
    }

    [[noreturn]] static void Refuse(std::string message, int64_t left, int64_t right) {
        for (const auto& [word, number] : {std::pair<std::string, int64_t>{"{left}", left}, {"{right}", right}}) {
            for (size_t at; (at = message.find(word)) != message.npos;) {
                message.replace(at, word.size(), std::to_string(number));
            }
        }
        Fail(message);
    }

    static void Guard(const Json& holder, const Sizes& sizes) {
        if (!holder.Find("guards")) return;
        for (const Json& guard : holder["guards"]) {
            const int64_t a = Evaluate(guard["left"], sizes), b = Evaluate(guard["right"], sizes);
            if (guard["relation"].text == "==" ? a != b : a > b) Refuse(guard["message"].text, a, b);
        }
    }

    static void Bind(const Json& dims, const Shape& shape, const Json& free, Sizes& sizes) {
        for (size_t n = 0; n < std::min(dims.items.size(), shape.size()); n++) {
            if (free.Lists(dims.items[n].text)) sizes[dims.items[n].text] = shape[n];
        }
    }

    // Waits for the stream, and raises the first bad index that a kernel met.
    void Finish() {
        TILEWELD_ACL(aclrtSynchronizeStream(device_.stream));
        for (const auto& [messages, memory] : std::exchange(faults_, {})) {
            int64_t record[3];
            device_.Download(record, memory, sizeof record);
            if (record[0]) Refuse(messages->items.at(record[0] - 1).text, record[1], record[2]);
        }
    }

    int64_t Item(const Tensor& tensor, const std::string& dtype) {
        Array one{dtype, {}, std::string(Width(dtype), 0)};
        Finish(), device_.Download(one.bytes.data(), tensor.memory, one.bytes.size());
        return one[0];
    }

    Tensors Graph(const Json& graph, const Tensors& inputs, Sizes sizes) {
        Guard(graph, sizes);
        std::map<std::string, Tensor> held;
        std::map<std::string, const Json*> tensors, last_use;
        for (const Json& info : graph["tensors"]) tensors[info.key] = &info;
        const auto bytes = [&](const Json& name) {
            const Json& info = *tensors.at(name.text);
            return Count({std::max<int64_t>(Evaluate(info["elements"], sizes), 0)}) * Width(info["dtype"].text);
        };
        const auto tensor = [&](const Json& name) {
            Tensor& found = held[name.text];
            if (const Json* offset = tensors.at(name.text)->Find("offset")) {
                if (offset->number + bytes(name) > constant_bytes_) Fail("the constants are cut short; export again");
                found.memory = Memory(constants_, constants_.get() + int64_t(offset->number));
            }
            if (!found.memory) found.memory = device_.Allocate(bytes(name));
            return found;
        };
        for (size_t n = 0; n < inputs.size(); n++) held[graph["inputs"].items.at(n)["tensor"].text] = inputs[n];
        for (const Json& update : graph["updates"]) {
            if (update["in_place"].number) held[update["tensor"].text] = inputs.at(update["input"].number);
        }
        for (const Json& step : graph["steps"]) {
            for (const char* side : {"inputs", "outputs"}) {
                for (const Json& name : step[side]) last_use[name.text] = &step;
            }
        }
        for (const Json& step : graph["steps"]) {
            const std::string& kind = step["kind"].text;
            Tensors operands;
            for (const Json& name : step["inputs"]) operands.push_back(tensor(name));
            if (kind == "kernel") {
                for (const Json& name : step["outputs"]) operands.push_back(tensor(name));
                Launch(step, operands, sizes);
            } else if (kind == "measure") {
                const Json& info = *tensors.at(step["inputs"].items.at(0).text);
                sizes[step["binds"].items.at(0).text] = Item(operands[0], info["dtype"].text);
            } else {
                for (size_t n = 0; n < operands.size(); n++) {
                    operands[n].shape = ShapeOf(step["input_shapes"].items.at(n), sizes);
                }
                const Tensors results = kind == "if" ? If(step, operands, sizes) : Loop(step, operands, sizes);
                for (size_t n = 0; n < results.size(); n++) {
                    Bind(step["shapes"].items.at(n), results[n].shape, step["binds"], sizes);
                    held[step["outputs"].items.at(n).text] = results[n];
                }
            }
            Guard(step, sizes);
            for (const char* side : {"inputs", "outputs"}) {
                for (const Json& x : step[side]) {
                    if (last_use[x.text] == &step && (*tensors.at(x.text))["role"].text == "temporary") {
                        held.erase(x.text);
                    }
                }
            }
        }
        Tensors results;
        for (const Json& x : graph["outputs"]) {
            results.push_back({tensor(x["tensor"]).memory, ShapeOf(x["shape"], sizes)});
        }
        for (const Json& update : graph["updates"]) {
            uint8_t* const to = inputs.at(update["input"].number).memory.get();
            if (!update["in_place"].number) device_.Copy(to, tensor(update["tensor"]).memory, bytes(update["tensor"]));
        }
        return results;
    }

    Tensors If(const Json& step, const Tensors& operands, const Sizes& sizes) {
        const auto split = operands.begin() + 1 + step["then"]["inputs"].items.size();
        if (Item(operands[0], "bool")) return Graph(step["then"], {operands.begin() + 1, split}, sizes);
        return Graph(step["otherwise"], {split, operands.end()}, sizes);
    }

    Tensors Loop(const Json& step, Tensors state, Sizes sizes) {
        const Json& body = step["body"];
        const size_t split = 1 + step["carried"].number;
        const int64_t count = step["count"].kind == Json::NONE ? INT64_MAX : Evaluate(step["count"], sizes);
        std::vector<Tensors> slices;
        for (int64_t turn = 0; turn < count && Item(state[0], "bool"); turn++) {
            Sizes own = sizes;
            state[0] = {device_.Upload(&turn, sizeof turn, false), {}};
            for (size_t n = 1; n < split; n++) {
                Bind(body["inputs"].items[n]["shape"], state[n].shape, step["varying"], own);
            }
            const Tensors results = Graph(body, state, own);
            std::copy(results.begin(), results.begin() + split, state.begin());
            slices.emplace_back(results.begin() + split, results.end());
        }
        Tensors results(state.begin() + 1, state.begin() + split);
        for (const Json& name : step["binds"]) sizes[name.text] = 0;
        for (size_t n = 0; n + 1 < split; n++) Bind(step["shapes"].items[n], results[n].shape, step["binds"], sizes);
        for (size_t n = 0; split + n < body["outputs"].items.size(); n++) {
            Shape shape = ShapeOf(step["shapes"].items[split + n - 1], sizes);
            shape.erase(shape.begin());
            if (!slices.empty()) shape = slices[0][n].shape;
            const int64_t bytes = Count(shape) * Width(body["outputs"].items[split + n]["dtype"].text);
            const Memory stack = device_.Allocate(bytes * slices.size());
            for (size_t turn = 0; turn < slices.size(); turn++) {
                if (slices[turn][n].shape != shape) Fail(step["name"].text + ": its slices differ in shape");
                device_.Copy(stack.get() + turn * bytes, slices[turn][n].memory, bytes);
            }
            shape.insert(shape.begin(), slices.size()), results.push_back({stack, shape});
        }
        return results;
    }

    template <typename Function>
    Function* Symbol(const std::string& kernel, const char* name) const {
        void* const library = dlopen((libraries_ + "/lib" + kernel + ".so").c_str(), RTLD_NOW | RTLD_LOCAL);
        void* const found = library ? dlsym(library, name) : nullptr;
        if (!found) Fail(dlerror() + std::string("; run make"));
        return reinterpret_cast<Function*>(found);
    }

    const Tiling& Solved(const Json& step, const Shape& sizes) {
        const std::string& kernel = step["kernel"].text;
        if (const auto found = tilings_.find({kernel, sizes}); found != tilings_.end()) return found->second;
        if (tilings_.size() == MOST_TILINGS) tilings_.clear();
        Tiling tiling{Symbol<void(uint32_t, aclrtStream, uint8_t**)>(kernel, "Launch"), {}, 0, 0};
        const size_t bytes = Symbol<size_t()>(kernel, "GetTilingDataSize")();
        std::vector<int64_t> data(bytes / 8 + 1);
        const auto tile =
            Symbol<int64_t(const int64_t*, void*, uint64_t*, uint32_t*, uint32_t, uint32_t)>(kernel, "Tile");
        if (std::any_of(sizes.begin(), sizes.end(), [](int64_t size) { return size >> 32; }) ||
            tile(sizes.data(), data.data(), &tiling.workspace, &tiling.blocks, plan["chip"]["cores"].number,
                 plan["chip"]["ub_bytes"].number)) {
            Fail(step["name"].text + " has no tiling for the sizes " + Text(sizes));
        }
        tiling.data = device_.Upload(data.data(), bytes, true);
        return tilings_[{kernel, sizes}] = tiling;
    }

    void Launch(const Json& step, const Tensors& tensors, const Sizes& sizes) {
        const Tiling& tiling = Solved(step, ShapeOf(step["sizes"], sizes));
        std::vector<uint8_t*> arguments;
        for (const Tensor& tensor : tensors) arguments.push_back(tensor.memory.get());
        if (!step["faults"].items.empty()) {
            arguments.push_back(faults_.emplace_back(&step["faults"], device_.Allocate(24)).second.get());
            TILEWELD_ACL(aclrtMemsetAsync(arguments.back(), 24, 0, 24, device_.stream));
        }
        const Memory workspace = device_.Allocate(tiling.workspace - SYSTEM_WORKSPACE);
        arguments.insert(arguments.end(), {workspace.get(), tiling.data.get()});
        tiling.launch(tiling.blocks, device_.stream, arguments.data());
    }

    Device device_;  // it outlives the memory below
    std::string libraries_;
    Memory constants_;
    int64_t constant_bytes_ = 0;
    std::map<std::pair<std::string, Shape>, Tiling> tilings_;
    std::vector<std::pair<const Json*, Memory>> faults_;
};

}  // namespace runner
