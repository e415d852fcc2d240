// Stands in for NVIDIA's driver, libcuda.so.1. The real NVRTC compiles Nibble's CUDA source for the card, but what runs
// is the same source built as C++, with one thread in each block.

#include <cuda.h>
#include <immintrin.h>
#include <math.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "card.h"

using namespace simulator;

namespace {

// These are the parts of CUDA C++ that the source uses.
#define __global__
#define __device__
#define __shared__ static thread_local
struct Index {
  unsigned x;
};
constexpr Index threadIdx{0}, blockDim{1};
thread_local Index blockIdx, gridDim;
void __syncthreads() {}
float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }

// Translates an address that a kernel finds inside a struct. A host address there is a fault, as on a real card.
void* address_in_struct(const void* address) {
  if (address && !is_device_address(address)) abort();
  return host_address(address);
}
#define DEVICE_ADDRESS(address) address_in_struct(address)

template <typename Type>
bool is_host_pointer(void* argument) {
  if constexpr (std::is_pointer_v<Type>) {
    const void* pointer = *static_cast<void**>(argument);
    return pointer && !is_device_address(pointer);
  }
  return false;
}

template <typename Type>
Type read_argument(void* argument) {
  if constexpr (std::is_pointer_v<Type>) {
    return reinterpret_cast<Type>(host_address(*static_cast<void**>(argument)));
  } else {
    return *static_cast<Type*>(argument);
  }
}

template <typename... Types, size_t... Indices>
CUresult run_grid(void (*kernel)(Types...), void** arguments, std::index_sequence<Indices...>) {
  if ((is_host_pointer<Types>(arguments[Indices]) || ...)) return CUDA_ERROR_ILLEGAL_ADDRESS;
  for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) kernel(read_argument<Types>(arguments[Indices])...);
  return CUDA_SUCCESS;
}

template <typename... Types>
CUresult run_grid(void (*kernel)(Types...), void** arguments) {
  return run_grid(kernel, arguments, std::index_sequence_for<Types...>());
}

using Module = std::map<std::string, CUresult (*)(void**)>;
#define MODULE_ENTRY(name) {#name, [](void** arguments) { return run_grid(name, arguments); }},

// scripts/simulated-gpu writes this file. It holds the source three times, in the namespaces of_float, of_BFloat16 and
// of_Half, each with a Module named `module`.
#include "modules.inc"

// A context's handle is its card's index plus one, so that it is never null.
CUcontext context_of(int card) { return reinterpret_cast<CUcontext>(static_cast<uintptr_t>(card) + 1); }
int card_of(CUcontext context) { return reinterpret_cast<uintptr_t>(context) - 1; }
thread_local std::vector<CUcontext> pushed_contexts;

}  // namespace

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }

// NVRTC asks for this table to reach the driver's cache of compiled code, and crashes if the function is missing.
CUresult cuGetExportTable(const void** table, const CUuuid*) {
  *table = nullptr;
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int index) {
  *device = index;
  return index < card_count() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char* name, int capacity, CUdevice) {
  snprintf(name, capacity, "%s", setting("NAME").c_str());
  return CUDA_SUCCESS;
}

// The simulated nvidia-smi reports the same UUID: zeros, with the card's index as the last byte.
CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  *uuid = {};
  uuid->bytes[15] = device;
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) {
  *bytes = total_bytes();
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = capability() / 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = capability() % 10; break;
    default: *value = 0;
  }
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  create_context(device);
  *context = context_of(device);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* is_active) {
  *flags = 0;
  *is_active = has_context(device);
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = pushed_contexts.empty() ? context_of(current_card) : pushed_contexts.back();
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  pushed_contexts.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  if (pushed_contexts.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  *context = pushed_contexts.back();
  pushed_contexts.pop_back();
  return CUDA_SUCCESS;
}

// A cubin does not say which element type it was compiled for, so modules are taken to come in the order of ELEMENTS
// in kernels/cuda/mod.rs. If that order changes, the kernels fail their parity checks.
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  static int loaded = 0;
  if (pushed_contexts.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  if (memcmp(image, "\177ELF", 4) != 0) return CUDA_ERROR_INVALID_IMAGE;
  Module* modules[] = {&of_float::module, &of_BFloat16::module, &of_Half::module};
  *module = reinterpret_cast<CUmodule>(modules[loaded++ % 3]);
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule handle, const char* name) {
  Module& module = *reinterpret_cast<Module*>(handle);
  auto found = module.find(name);
  if (found == module.end()) return CUDA_ERROR_NOT_FOUND;
  *function = reinterpret_cast<CUfunction>(&*found);
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned, unsigned,
                        unsigned, CUstream, void** arguments, void**) {
  if (pushed_contexts.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  if (blocks == 0 || blocks > INT32_MAX || threads > 1024) return CUDA_ERROR_INVALID_VALUE;
  auto& [name, run] = *reinterpret_cast<Module::value_type*>(function);
  trace("kernel", name, card_of(pushed_contexts.back()));
  gridDim.x = blocks;
  return run(arguments);
}
