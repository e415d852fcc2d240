// PyTorch's profiler, Kineto, which times operators on the host and kernels on a card.

#include <torch/csrc/autograd/profiler_kineto.h>

#include "errors.h"

namespace profiler = torch::autograd::profiler;

extern "C" {

char* nibble_start_profile(bool on_gpu) noexcept {
  return error_of([&] {
    profiler::ProfilerConfig config(profiler::ProfilerState::KINETO);
    std::set activities{profiler::ActivityType::CPU};
    if (on_gpu) activities.insert(profiler::ActivityType::CUDA);
    profiler::prepareProfiler(config, activities);
    profiler::enableProfiler(config, activities);
  });
}

char* nibble_save_profile(const char* path) noexcept {
  return error_of([&] { profiler::disableProfiler()->save(path); });
}
}
