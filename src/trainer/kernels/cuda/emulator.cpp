// Lets a C++ compiler build the CUDA source, which follows this text, and runs each block on a few real
// threads.

#include <immintrin.h>
#include <math.h>
#include <pthread.h>

#include <cstring>
#include <thread>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __shared__ static

struct Index { unsigned x; };
static thread_local Index threadIdx, blockIdx;
static Index gridDim, blockDim{4};
static pthread_barrier_t barrier;

static void __syncthreads() { pthread_barrier_wait(&barrier); }
static float __uint_as_float(unsigned bits) { float value; memcpy(&value, &bits, 4); return value; }
static unsigned __float_as_uint(float value) { unsigned bits; memcpy(&bits, &value, 4); return bits; }

template <typename... Types, size_t... At>
static void call(void (*kernel)(Types...), void** arguments, std::index_sequence<At...>) {
  kernel(*static_cast<Types*>(arguments[At])...);
}

template <typename... Types>
static bool emulate(void (*kernel)(Types...), unsigned blocks, void** arguments, size_t count) {
  if (count != sizeof...(Types)) return false;
  gridDim.x = blocks;
  pthread_barrier_init(&barrier, nullptr, blockDim.x);
  std::vector<std::thread> threads;
  for (unsigned thread = 0; thread < blockDim.x; ++thread) {
    threads.emplace_back([=] {
      for (threadIdx.x = thread, blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
        call(kernel, arguments, std::index_sequence_for<Types...>());
        // Blocks take turns at the shared memory.
        __syncthreads();
      }
    });
  }
  for (auto& thread : threads) thread.join();
  return pthread_barrier_destroy(&barrier) == 0;
}

#define EXPORT(kernel) \
  extern "C" bool emulate_##kernel(unsigned blocks, void** arguments, size_t count) { \
    return emulate(kernel, blocks, arguments, count); \
  }
