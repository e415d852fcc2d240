// Implements cuda_only.h. Each reference also refuses the inputs on which the real kernel would go wrong in silence.

#include "cuda_only.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/ones.h>

#include <cmath>
#include <map>

namespace simulator {
namespace {

using at::Tensor;
using Tensors = std::vector<Tensor>;

// Computes O = softmax(Q Kᵀ · scale + bias) V on float32 tensors of [..., tokens, head_dim]. Given the gradient of O,
// it returns the gradients of Q, K, V and the bias instead.
Tensors attention(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& bias, const Tensor& hidden,
                  std::optional<double> given_scale, const Tensor& output_gradient) {
  double scale = given_scale.value_or(1 / std::sqrt(query.size(-1)));
  Tensor scores = query.matmul(key.mT()) * scale;
  if (bias.defined()) scores = scores + bias;
  if (hidden.defined()) scores = scores.masked_fill(hidden, -INFINITY);
  Tensor weights = scores.softmax(-1);
  if (!output_gradient.defined()) return {weights.matmul(value)};
  Tensor weight_gradient = output_gradient.matmul(value.mT());
  Tensor score_gradient = weights * (weight_gradient - (weight_gradient * weights).sum(-1, true));
  return {score_gradient.matmul(key) * scale, score_gradient.mT().matmul(query) * scale,
          weights.mT().matmul(output_gradient), score_gradient};
}

Tensor in_float32(const Tensor& tensor) { return tensor.defined() ? tensor.to(at::kFloat) : tensor; }

// Serves _flash_attention_forward and its backward in their varlen form, on tensors of [tokens, heads, head_dim].
Tensors varlen_flash_attention(const Arguments& arguments) {
  Tensor query = arguments.tensor("query"), key = arguments.tensor("key"), value = arguments.tensor("value");
  Tensor cu_seqlens = arguments.tensor("cum_seq_q"), output_gradient = arguments.tensor("grad_out");
  TORCH_CHECK(arguments["is_causal"].toBool(), "the simulated flash attention is causal only");
  TORCH_CHECK(cu_seqlens[-1].item<int>() == query.size(0), "cu_seqlens does not end at the number of tokens");
  for (const Tensor& part : {query, key, value}) {
    TORCH_CHECK(part.stride(0) % 8 == 0 && part.storage_offset() % 8 == 0, "flash attention needs 16-byte alignment");
  }
  int64_t group = query.size(1) / key.size(1);
  std::vector<Tensors> rows_of_result(output_gradient.defined() ? 3 : 1);
  for (int64_t row = 0; row + 1 < cu_seqlens.size(0); ++row) {
    int64_t start = cu_seqlens[row].item<int>(), length = cu_seqlens[row + 1].item<int>() - start;
    TORCH_CHECK(length <= arguments["max_q"].toInt(), "a row is longer than max_q");
    auto of_row = [&](const Tensor& all) {
      return all.defined() ? in_float32(all.narrow(0, start, length).transpose(0, 1)) : all;
    };
    int64_t window = arguments["window_size_left"].toOptional<int64_t>().value_or(length);
    Tensor hidden = at::ones({length, length}, at::kBool).tril().triu(-window).logical_not();
    Tensors results = attention(of_row(query), of_row(key).repeat_interleave(group, 0),
                                of_row(value).repeat_interleave(group, 0), Tensor(), hidden,
                                arguments["scale"].toOptional<double>(), of_row(output_gradient));
    for (size_t index = 0; index < rows_of_result.size(); ++index) {
      // The gradient of a key or value head is the sum over the query heads that share it.
      Tensor result = index == 0 ? results[0] : results[index].unflatten(0, {-1, group}).sum(1);
      rows_of_result[index].push_back(result.transpose(0, 1));
    }
  }
  Tensors results;
  for (const Tensors& rows : rows_of_result) results.push_back(at::cat(rows));
  return results;
}

// Serves the fused backends of scaled_dot_product_attention, on tensors of [rows, heads, tokens, head_dim].
Tensors padded_attention(const Arguments& arguments) {
  Tensor query = arguments.tensor("query"), key = arguments.tensor("key"), value = arguments.tensor("value");
  Tensor bias = arguments.tensor("attn_bias"), hidden;
  // The memory-efficient kernel returns wrong values for such heads: https://github.com/pytorch/pytorch/issues/191937
  for (const Tensor& heads : {key, value}) {
    TORCH_CHECK(!bias.defined() || heads.size(1) == 1 || heads.stride(1) != 0, "masked attention over stride-0 heads");
  }
  if (arguments["is_causal"].toBool()) hidden = at::ones({query.size(2), key.size(2)}, at::kBool).triu(1);
  Tensor output_gradient = arguments.tensor(arguments["grad_out"].isNone() ? "grad_out_" : "grad_out");
  return attention(in_float32(query), in_float32(key), in_float32(value), in_float32(bias), hidden,
                   arguments["scale"].toOptional<double>(), in_float32(output_gradient));
}

// Computes y = x · r · weight over the last axis, where r = 1 / sqrt(mean(x²) + eps), and returns y and r.
Tensors rms_norm(const Arguments& arguments) {
  Tensor input = in_float32(arguments.tensor("input"));
  Tensor inverse_rms = (input.square().mean(-1, true) + arguments["eps"].toDouble()).rsqrt();
  return {input * inverse_rms * arguments.tensor("weight"), inverse_rms};
}

// Returns the gradients of the input and the weight.
Tensors rms_norm_backward(const Arguments& arguments) {
  Tensor gradient = in_float32(arguments.tensor("grad_out")), weight = arguments.tensor("weight");
  Tensor inverse_rms = arguments.tensor("rstd"), normalized = arguments.tensor("input") * inverse_rms;
  Tensor weighted = gradient * weight;
  return {(weighted - normalized * (weighted * normalized).mean(-1, true)) * inverse_rms,
          (gradient * normalized).sum_to_size(weight.sizes())};
}

}  // namespace

Reference find_reference(const std::string& name) {
  static const std::map<std::string, Reference> references = {
      {"_flash_attention_forward", varlen_flash_attention},
      {"_flash_attention_backward", varlen_flash_attention},
      {"_scaled_dot_product_flash_attention", padded_attention},
      {"_scaled_dot_product_flash_attention_backward", padded_attention},
      {"_scaled_dot_product_efficient_attention", padded_attention},
      {"_scaled_dot_product_efficient_attention_backward", padded_attention},
      {"_fused_rms_norm", rms_norm},
      {"_fused_rms_norm_backward", rms_norm_backward},
  };
  auto found = references.find(name);
  return found == references.end() ? nullptr : found->second;
}

}  // namespace simulator
