// What all CUDA kernels share. They are compiled at run time, once for each element type, which
// ELEMENT names. Any power of two up to MAX_THREADS may be a block's number of threads.

#define MAX_THREADS 256
#define KERNEL extern "C" __global__ void
#define IN(type, name) const type* __restrict__ name
#define OUT(type, name) type* __restrict__ name
#define UNROLLED _Pragma("unroll") for
#define FOR_COLUMNS(at, width) _Pragma("unroll 4") for (int at = threadIdx.x; at < (int)(width); at += blockDim.x)
// A thread takes N consecutive columns at a time.
#define FOR_VECTORS(at, width, N) for (int at = threadIdx.x * N; at < (int)(width); at += blockDim.x * N)
#define EACH(at, N) UNROLLED (int at = 0; at < N; ++at)
// An address inside a struct is read through this, which the simulated GPU defines to translate it.
#ifndef DEVICE_ADDRESS
#define DEVICE_ADDRESS(address) (address)
#endif

typedef long long Size;
typedef unsigned char Byte;

// Half precision is spelt out here, so that no header is needed.
struct BFloat16 { unsigned short bits; };
struct Half { unsigned short bits; };
typedef ELEMENT Element;

__device__ inline float get(float value) { return value; }
__device__ inline float get(BFloat16 value) { return __uint_as_float((unsigned)value.bits << 16); }
__device__ inline void put(float& slot, float value) { slot = value; }
__device__ inline void put(BFloat16& slot, float value) {
  unsigned bits = __float_as_uint(value);
  slot.bits = value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

#ifdef __CUDACC__
__device__ inline float get(Half value) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
}
__device__ inline void put(Half& slot, float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(slot.bits) : "f"(value)); }
#else
inline float get(Half value) { return _cvtsh_ss(value.bits); }
inline void put(Half& slot, float value) { slot.bits = _cvtss_sh(value, 0); }
#endif

// Block-wide reduction: gives every thread of the block the sum, or the maximum, of their values.
template <bool IS_MAX>
__device__ inline float across_block(float value) {
  __shared__ float values[MAX_THREADS];
  values[threadIdx.x] = value;
  __syncthreads();
  for (unsigned reach = blockDim.x / 2; reach > 0; reach /= 2) {
    if (threadIdx.x < reach) {
      float own = values[threadIdx.x], other = values[threadIdx.x + reach];
      values[threadIdx.x] = IS_MAX ? fmaxf(own, other) : own + other;
    }
    __syncthreads();
  }
  value = values[0];
  __syncthreads();
  return value;
}

// N consecutive values, which move in loads and stores of up to 16 bytes.
template <typename Type, int N>
struct alignas(sizeof(Type) * N < 16 ? sizeof(Type) * N : 16) Vector { Type of[N]; };

template <int N, typename Type>
__device__ inline Vector<float, N> load(const Type* address) {
  Vector<Type, N> stored = *(const Vector<Type, N>*)address;
  Vector<float, N> values;
  EACH(at, N) values.of[at] = get(stored.of[at]);
  return values;
}

template <int N, typename Type>
__device__ inline void store(Type* address, const Vector<float, N>& values) {
  Vector<Type, N> stored;
  EACH(at, N) put(stored.of[at], values.of[at]);
  *(Vector<Type, N>*)address = stored;
}

// Whether rows of this width that start at these addresses can be moved in vectors of eight.
template <typename... Types>
__device__ inline bool can_vectorize(Size width, const Types*... addresses) {
  return width % 8 == 0 && (((Size)addresses % 16 == 0) && ...);
}

// Returns the value as the element type would store it.
__device__ inline float rounded(float value) {
  Element stored;
  put(stored, value);
  return get(stored);
}
