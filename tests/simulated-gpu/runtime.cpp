// Stands in for the CUDA runtime and cuBLAS under the real libtorch_cuda. Memory is real, so libtorch's own caching
// allocator measures the peaks. Kernel launches do nothing: operators.cpp computes their results.
//
// scripts/simulated-gpu defines every other function that libtorch_cuda imports from them as one that returns success.

#include <dlfcn.h>
#include <driver_types.h>
#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "card.h"

using namespace simulator;

namespace {

constexpr int kCudaVersion = 13000;
// CUDA queues a copy from pageable host memory only up to this size. A larger one can wait for the stream.
constexpr size_t kLargestQueuedPageableCopy = 64 << 10;

struct Allocation {
  size_t bytes;
  // The card's index, or -1 for pinned host memory.
  int card;
};

std::mutex allocations_mutex;
// It is never destroyed, because libtorch frees memory while the process exits.
auto& allocations = *new std::map<const char*, Allocation>;

void* allocate(size_t bytes, int card) {
  create_context(current_card);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  std::lock_guard lock(allocations_mutex);
  allocations[static_cast<char*>(memory)] = {bytes, card};
  if (card >= 0) count_allocation(card, bytes);
  return memory;
}

cudaError_t release(void* address) {
  std::lock_guard lock(allocations_mutex);
  auto found = allocations.find(host_address(address));
  if (found == allocations.end()) return address ? cudaErrorInvalidValue : cudaSuccess;
  auto [bytes, card] = found->second;
  if (card >= 0) count_allocation(card, -static_cast<ptrdiff_t>(bytes));
  munmap(host_address(address), bytes);
  allocations.erase(found);
  return cudaSuccess;
}

cudaPointerAttributes describe(const void* address) {
  std::lock_guard lock(allocations_mutex);
  cudaPointerAttributes attributes{};
  auto next = allocations.upper_bound(host_address(address));
  if (next == allocations.begin()) return attributes;
  auto& [start, allocation] = *std::prev(next);
  if (host_address(address) < start + allocation.bytes) {
    attributes.type = allocation.card < 0 ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
    attributes.device = std::max(allocation.card, 0);
  }
  return attributes;
}

int shared_memory_per_block() {
  switch (capability()) {
    case 75: return 64 << 10;
    case 80: return 163 << 10;
    case 90: return 227 << 10;
    default: return 99 << 10;
  }
}

// The operators link libtorch, so they are loaded only into a process that asks libtorch for a GPU.
void load_operators() {
  static void* library = dlopen(setting("OPERATORS").c_str(), RTLD_NOW);
  if (library) return;
  fprintf(stderr, "The simulated GPU cannot load its operators: %s\n", dlerror());
  abort();
}

struct LaunchConfiguration {
  dim3 grid, block;
  size_t shared_bytes;
  void* stream;
};
thread_local LaunchConfiguration next_launch;
thread_local cudaError_t last_error = cudaSuccess;

}  // namespace

extern "C" {

// Devices.

cudaError_t cudaGetDeviceCount(int* count) {
  load_operators();
  *count = card_count();
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* card) {
  *card = current_card;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int card) {
  if (card < 0 || card >= card_count()) return cudaErrorInvalidDevice;
  current_card = card;
  create_context(card);
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = kCudaVersion;
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) { return cudaDriverGetVersion(version); }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* card, int) {
  *card = {};
  snprintf(card->name, sizeof card->name, "%s", setting("NAME").c_str());
  card->major = capability() / 10;
  card->minor = capability() % 10;
  card->totalGlobalMem = total_bytes();
  card->multiProcessorCount = 132;
  card->warpSize = 32;
  card->maxThreadsPerBlock = card->maxThreadsDim[0] = card->maxThreadsDim[1] = 1024;
  card->maxThreadsDim[2] = 64;
  card->maxThreadsPerMultiProcessor = 2048;
  card->maxBlocksPerMultiProcessor = 32;
  card->regsPerBlock = card->regsPerMultiprocessor = 65536;
  card->sharedMemPerBlock = 48 << 10;
  card->sharedMemPerBlockOptin = card->sharedMemPerMultiprocessor = shared_memory_per_block();
  card->maxGridSize[0] = INT32_MAX;
  card->maxGridSize[1] = card->maxGridSize[2] = 65535;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int index) {
  cudaDeviceProp card;
  cudaGetDeviceProperties(&card, index);
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: *value = card.major; break;
    case cudaDevAttrComputeCapabilityMinor: *value = card.minor; break;
    case cudaDevAttrMultiProcessorCount: *value = card.multiProcessorCount; break;
    case cudaDevAttrMaxGridDimX: *value = card.maxGridSize[0]; break;
    case cudaDevAttrWarpSize: *value = card.warpSize; break;
    case cudaDevAttrMaxSharedMemoryPerBlock: *value = card.sharedMemPerBlock; break;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: *value = card.sharedMemPerBlockOptin; break;
    default: *value = card.maxThreadsPerBlock;
  }
  return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int* can_access) {
  *can_access = 0;
  return cudaSuccess;
}

// libtorch reaches the driver through this function. What driver.cpp lacks answers that it is not supported.
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult* status) {
  cudaError_t (*unsupported)() = [] { return cudaErrorNotSupported; };
  *function = dlsym(RTLD_DEFAULT, name);
  if (!*function) *function = reinterpret_cast<void*>(unsupported);
  if (status) *status = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

// Errors.

cudaError_t cudaPeekAtLastError() { return last_error; }

cudaError_t cudaGetLastError() {
  cudaError_t error = last_error;
  last_error = cudaSuccess;
  return error;
}

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorInvalidConfiguration: return "invalid configuration argument";
    case cudaErrorInvalidDevice: return "invalid device ordinal";
    default: return "an error of the simulated GPU";
  }
}

const char* cudaGetErrorName(cudaError_t error) { return cudaGetErrorString(error); }

// Memory.

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  create_context(current_card);
  *free = free_bytes(current_card);
  *total = total_bytes();
  return cudaSuccess;
}

cudaError_t cudaMalloc(uintptr_t* address, size_t bytes) {
  void* memory = bytes <= free_bytes(current_card) ? allocate(bytes, current_card) : nullptr;
  if (!memory) return cudaErrorMemoryAllocation;
  *address = reinterpret_cast<uintptr_t>(memory) | kDeviceBit;
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** address, size_t bytes) {
  *address = allocate(bytes, -1);
  return *address ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaFree(void* address) { return release(address); }

cudaError_t cudaFreeHost(void* address) { return release(address); }

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  *attributes = describe(address);
  return cudaSuccess;
}

// Only a copy to the host moves data, for the operators whose host code looks at a value. A copy to the device could
// overwrite an operand with a temporary that no kernel has filled.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  if (kind == cudaMemcpyDeviceToHost) memcpy(to, host_address(from), bytes);
  bool is_pageable_upload = kind == cudaMemcpyHostToDevice && describe(from).type == cudaMemoryTypeUnregistered;
  if (is_pageable_upload && bytes > kLargestQueuedPageableCopy) synchronize_host();
  return cudaSuccess;
}

// Streams and events.

cudaError_t cudaStreamSynchronize() {
  synchronize_host();
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() { return cudaStreamSynchronize(); }

cudaError_t cudaEventSynchronize() { return cudaStreamSynchronize(); }

// Polling a stream until it is idle is a host synchronization too.
cudaError_t cudaStreamQuery() { return is_stalled() ? cudaErrorNotReady : cudaStreamSynchronize(); }

cudaError_t cudaEventQuery() { return is_stalled() ? cudaErrorNotReady : cudaSuccess; }

cudaError_t cudaStreamCreateWithPriority(void** stream) {
  *stream = new char;
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(void** event) { return cudaStreamCreateWithPriority(event); }

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(void*, cudaStreamCaptureStatus* status) {
  *status = cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(void* stream, cudaStreamCaptureStatus* status) {
  return cudaStreamIsCapturing(stream, status);
}

// Launches of libtorch's own kernels. The functions with two underscores are those that nvcc's code calls.

void* __cudaRegisterFatBinary(void* code) { return code; }

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, void* stream) {
  next_launch = {grid, block, shared_bytes, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, void** stream) {
  *grid = next_launch.grid;
  *block = next_launch.block;
  *shared_bytes = next_launch.shared_bytes;
  *stream = next_launch.stream;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(void*, dim3 grid, dim3 block) {
  create_context(current_card);
  unsigned threads = block.x * block.y * block.z;
  bool is_valid = grid.x && grid.y && grid.z && grid.y < 65536 && grid.z < 65536 && threads && threads <= 1024;
  if (!is_valid) return last_error = cudaErrorInvalidConfiguration;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks) {
  *blocks = 2;
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes) {
  *attributes = {};
  attributes->maxThreadsPerBlock = 1024;
  attributes->ptxVersion = attributes->binaryVersion = capability();
  return cudaSuccess;
}

// cuBLAS, whose status 0 is success.

int cublasCreate_v2(void** handle) {
  *handle = new char;
  return 0;
}

int cublasLtCreate(void** handle) { return cublasCreate_v2(handle); }

int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*, int, void*, int* algorithms) {
  *algorithms = 1;
  return 0;
}
}
