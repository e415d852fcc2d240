// What libtorch and NVIDIA's driver know about the cards, and copies between the host and a card
// that do not block.

#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <ATen/core/Tensor.h>
#include <dlfcn.h>

#include "errors.h"

namespace {

// The driver's own interface needs no CUDA headers, and answers even where libtorch cannot use the
// card.
template <typename Function>
Function* driver_function(const char* name) {
  static void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  return driver ? reinterpret_cast<Function*>(dlsym(driver, name)) : nullptr;
}

}  // namespace

extern "C" {

struct GpuDescription {
  char name[256];
  unsigned char uuid[16];
  size_t bytes;
  int compute_major, compute_minor;
};

void nibble_configure_cudnn() noexcept {
  at::globalContext().setSDPUseCuDNN(false);
  at::globalContext().setAllowTF32CuDNN(false);
}

// Writes libtorch's description of its CUDA build, as a text from malloc.
char* nibble_cuda_build_settings(char** out) noexcept {
  return error_of([&] { *out = strdup(at::detail::getCUDAHooks().showConfig().c_str()); });
}

// Returns 0 where there is no driver.
int nibble_driver_cuda_version() noexcept {
  int version = 0;
  if (auto get = driver_function<int(int*)>("cuDriverGetVersion")) get(&version);
  return version;
}

bool nibble_describe_gpu(int index, GpuDescription* out) noexcept {
  constexpr int kComputeCapabilityMajor = 75, kComputeCapabilityMinor = 76;
  auto init = driver_function<int(unsigned)>("cuInit");
  auto get = driver_function<int(int*, int)>("cuDeviceGet");
  auto get_name = driver_function<int(char*, int, int)>("cuDeviceGetName");
  auto get_bytes = driver_function<int(size_t*, int)>("cuDeviceTotalMem_v2");
  auto get_attribute = driver_function<int(int*, int, int)>("cuDeviceGetAttribute");
  int device = 0;
  if (!(init && get && get_name && get_bytes && get_attribute) || init(0) != 0 || get(&device, index) != 0) return false;
  if (auto get_uuid = driver_function<int(unsigned char*, int)>("cuDeviceGetUuid_v2")) get_uuid(out->uuid, device);
  return get_name(out->name, sizeof out->name - 1, device) == 0 && get_bytes(&out->bytes, device) == 0 &&
         get_attribute(&out->compute_major, kComputeCapabilityMajor, device) == 0 &&
         get_attribute(&out->compute_minor, kComputeCapabilityMinor, device) == 0;
}

char* nibble_select_gpu(int index) noexcept {
  return error_of([&] { at::accelerator::setDeviceIndex(index); });
}

char* nibble_gpu_free_bytes(int index, size_t* out) noexcept {
  return error_of([&] { *out = at::accelerator::getMemoryInfo(index).first; });
}

// Returns 0 before the device's first allocation.
int64_t nibble_gpu_peak_bytes(int index) noexcept {
  try {
    return at::accelerator::getDeviceStats(index).allocated_bytes[0].peak;
  } catch (...) {
    return 0;
  }
}

char* nibble_current_stream(int index, void** out) noexcept {
  return error_of([&] { *out = at::accelerator::getCurrentStream(index).native_handle(); });
}

// libtorch keeps the pinned copy until the card has read it.
char* nibble_upload(const at::Tensor* tensor, int index, at::Tensor* out) noexcept {
  return error_of([&] { *out = tensor->pin_memory().to(at::Device(at::kCUDA, index), /*non_blocking=*/true); });
}

// libtorch gives such a copy a pinned destination.
char* nibble_start_download(const at::Tensor* tensor, at::Tensor* out) noexcept {
  return error_of([&] { *out = tensor->to(at::Device(at::kCPU), /*non_blocking=*/true); });
}
}
