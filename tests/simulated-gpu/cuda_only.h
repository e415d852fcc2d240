// Reference implementations of the ATen operators that have a CUDA kernel and no CPU kernel.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>
#include <ATen/core/stack.h>

#include <algorithm>
#include <string>
#include <vector>

namespace simulator {

// An operator's arguments, found by the names that its schema gives them.
struct Arguments {
  const c10::FunctionSchema& schema;
  const torch::jit::Stack& values;

  // Returns None for a name that the schema lacks.
  c10::IValue operator[](const char* name) const {
    auto index = schema.argumentIndexWithName(name);
    return index ? values[*index] : c10::IValue();
  }

  // Returns an undefined tensor for an optional argument that was not given.
  at::Tensor tensor(const char* name) const { return (*this)[name].toOptional<at::Tensor>().value_or(at::Tensor()); }
};

// Takes host tensors, and returns the operator's leading results in float32. The later results, such as a
// log-sum-exp, only feed the real backward kernel and are not computed.
using Reference = std::vector<at::Tensor> (*)(const Arguments&);

// Returns null for an operator that libtorch's CPU kernel can compute.
Reference find_reference(const std::string& name);

}  // namespace simulator
