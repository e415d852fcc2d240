// The CUDA kernels. They are compiled at run time, once for each element type, which ELEMENT names.
// A block takes one row, and any power of two up to MAX_THREADS may be its number of threads.

#define MAX_THREADS 256
#define KERNEL extern "C" __global__ void
#define IN(type, name) const type* __restrict__ name
#define OUT(type, name) type* __restrict__ name
#define FOR_COLUMNS(at, width) _Pragma("unroll 4") for (int at = threadIdx.x; at < (int)(width); at += blockDim.x)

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

__device__ inline float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }

__device__ inline float inverse_rms(const float* row, Size width, float eps) {
  float squares = 0;
  FOR_COLUMNS(at, width) squares += row[at] * row[at];
  return 1.0f / sqrtf(across_block<false>(squares) / width + eps);
}

KERNEL rms_norm(IN(float, input), IN(float, gain), Size width, float eps, OUT(Element, out)) {
  input += blockIdx.x * width, out += blockIdx.x * width;
  float scale = inverse_rms(input, width, eps);
  FOR_COLUMNS(at, width) put(out[at], input[at] * scale * gain[at]);
}

KERNEL rms_norm_backward(IN(float, input), IN(float, gain), IN(Element, gradient), Size width, float eps,
                         OUT(float, out)) {
  input += blockIdx.x * width, gradient += blockIdx.x * width, out += blockIdx.x * width;
  float scale = inverse_rms(input, width, eps), along = 0;
  FOR_COLUMNS(at, width) along += get(gradient[at]) * gain[at] * input[at];
  along = across_block<false>(along) * scale * scale / width;
  FOR_COLUMNS(at, width) out[at] = (get(gradient[at]) * gain[at] - input[at] * along) * scale;
}

// These compute the gated linear unit of swiglu.rs, whose `Gating` explains the four constants.
KERNEL swiglu(IN(Element, both), Size width, float linear, float cubic, float limit, float shift, OUT(Element, out)) {
  both += blockIdx.x * 2 * width, out += blockIdx.x * width;
  FOR_COLUMNS(at, width) {
    float gate = get(both[at]), up = get(both[width + at]);
    gate = gate > limit ? limit : gate, up = up > limit ? limit : up < -limit ? -limit : up;
    put(out[at], gate * sigmoid(gate * (linear + cubic * gate * gate)) * (up + shift));
  }
}

KERNEL swiglu_backward(IN(Element, both), IN(Element, gradient), Size width, float linear, float cubic, float limit,
                       float shift, OUT(Element, out)) {
  both += blockIdx.x * 2 * width, gradient += blockIdx.x * width, out += blockIdx.x * 2 * width;
  FOR_COLUMNS(at, width) {
    float given_gate = get(both[at]), given_up = get(both[width + at]), slope = get(gradient[at]);
    float gate = given_gate > limit ? limit : given_gate;
    float up = given_up > limit ? limit : given_up < -limit ? -limit : given_up;
    float open = sigmoid(gate * (linear + cubic * gate * gate)), steepness = linear + 3.0f * cubic * gate * gate;
    put(out[at], given_gate > limit ? 0.0f : slope * (up + shift) * open * (1.0f + gate * (1.0f - open) * steepness));
    put(out[width + at], fabsf(given_up) > limit ? 0.0f : slope * gate * open);
  }
}

// Each head has `size` features, of which `half` pairs are rotated. A pair's features are `gap` apart.
KERNEL rotate(IN(Element, packed), IN(float, cosines), IN(float, sines), Size width, Size turned, Size size, Size half,
              Size gap, float direction, OUT(Element, out)) {
  packed += blockIdx.x * width, out += blockIdx.x * width, cosines += blockIdx.x * half, sines += blockIdx.x * half;
  int heads = turned / size, kept = size - 2 * half;
  FOR_COLUMNS(pair, heads * half) {
    int within = pair % (int)half, at = pair / (int)half * (int)size + (gap == 1 ? 2 * within : within);
    float first = get(packed[at]), second = get(packed[at + gap]), sine = sines[within] * direction;
    put(out[at], first * cosines[within] - second * sine);
    put(out[at + gap], second * cosines[within] + first * sine);
  }
  FOR_COLUMNS(feature, heads * kept) {
    int at = feature / kept * (int)size + 2 * (int)half + feature % kept;
    out[at] = packed[at];
  }
  FOR_COLUMNS(at, width - turned) out[turned + at] = packed[turned + at];
}

KERNEL cross_entropy(IN(Element, logits), IN(Size, labels), Size width, OUT(float, figures)) {
  logits += blockIdx.x * width, figures += blockIdx.x * 3;
  int label = labels[blockIdx.x];
  float own = get(logits[label]), most = own, sum = 0, ahead = 0;
  FOR_COLUMNS(at, width) most = fmaxf(most, get(logits[at]));
  most = across_block<true>(most);
  FOR_COLUMNS(at, width) {
    float logit = get(logits[at]);
    sum += expf(logit - most);
    ahead += logit > own || (logit == own && at < label);
  }
  float divisor = most + logf(across_block<false>(sum));
  ahead = across_block<false>(ahead);
  if (threadIdx.x == 0) figures[0] = divisor - own, figures[1] = ahead == 0 && own == most, figures[2] = divisor;
}

KERNEL cross_entropy_backward(IN(Element, logits), IN(Size, labels), IN(float, figures), IN(float, upstream), Size width,
                              OUT(Element, out)) {
  logits += blockIdx.x * width, out += blockIdx.x * width;
  int label = labels[blockIdx.x];
  float divisor = figures[blockIdx.x * 3 + 2];
  FOR_COLUMNS(at, width) put(out[at], (expf(get(logits[at]) - divisor) - (at == label)) * *upstream);
}

struct Levels { float of[16]; };
struct alignas(16) Eight { Element of[8]; };

// Dequantizes NF4 or FP4. Blocks of codes run on across rows, so here a thread takes any eight
// weights, and stores them at once.
KERNEL dequantize_four_bit(IN(Byte, codes), Levels given, IN(float, scales), IN(Byte, indices), IN(float, table),
                           float mean, Size count, OUT(Element, out)) {
  __shared__ float levels[16];
  if (threadIdx.x == 0) {
    _Pragma("unroll") for (int at = 0; at < 16; ++at) levels[at] = given.of[at];
  }
  __syncthreads();
  Size stride = (Size)gridDim.x * blockDim.x * 8;
  for (Size first = ((Size)blockIdx.x * blockDim.x + threadIdx.x) * 8; first < count; first += stride) {
    Size block = first / 64;
    float scale = indices ? table[indices[block]] * scales[block / 256] + mean : scales[block];
    if (first + 8 <= count) {
      unsigned word = ((const unsigned*)codes)[first / 8];
      Eight eight;
      _Pragma("unroll") for (int at = 0; at < 8; ++at) put(eight.of[at], levels[(word >> ((at ^ 1) * 4)) & 15] * scale);
      ((Eight*)out)[first / 8] = eight;
    } else {
      for (Size at = first; at < count; ++at) put(out[at], levels[(codes[at / 2] >> (at % 2 ? 0 : 4)) & 15] * scale);
    }
  }
}

KERNEL dequantize_int8(IN(signed char, codes), IN(float, scales), Size width, OUT(Element, out)) {
  codes += blockIdx.x * width, out += blockIdx.x * width;
  float step = scales[blockIdx.x] / 127.0f;
  FOR_COLUMNS(at, width) put(out[at], codes[at] * step);
}

__device__ inline unsigned plane_bits(const Byte* bytes, unsigned bits, Size padded, unsigned index) {
  unsigned length = padded / 8 * bits;
  return (bytes[index % length] >> (index / length * bits)) & ((1u << bits) - 1);
}

KERNEL dequantize_groups(IN(Byte, low), Size low_bits, IN(Byte, high), Size high_bits, Size padded, IN(Half, steps),
                         IN(Half, lowest), Size size, Size width, OUT(Element, out)) {
  FOR_COLUMNS(at, width) {
    unsigned index = blockIdx.x * width + at, group = index / (unsigned)size;
    unsigned code = plane_bits(low, low_bits, padded, index);
    if (high) code |= plane_bits(high, high_bits, padded, index) << low_bits;
    put(out[index], code * get(steps[group]) + get(lowest[group]));
  }
}

// A weight is scale * group_scale * levels[code] - offset * group_offset. A symmetric grid has no
// offsets.
KERNEL dequantize_grid(IN(Byte, low), Size low_bits, IN(Byte, high), Size high_bits, Size padded, IN(float, levels),
                       IN(float, scales), IN(signed char, group_scales), IN(float, offsets),
                       IN(Byte, group_offsets), Size group_size, Size block_size, Size width, OUT(Element, out)) {
  FOR_COLUMNS(at, width) {
    unsigned index = blockIdx.x * width + at;
    unsigned group = index / (unsigned)group_size, block = index / (unsigned)block_size;
    unsigned code = plane_bits(low, low_bits, padded, index);
    if (high) code |= plane_bits(high, high_bits, padded, index) << low_bits;
    float offset = offsets ? offsets[block] * group_offsets[group] : 0.0f;
    put(out[index], scales[block] * group_scales[group] * levels[code] - offset);
  }
}

// A weight is (levels[code] - zero_point) * scale - shift, with the numbers of its block. The scales
// are either floats or the exponents of powers of two. `column_blocks` may scatter a block's columns.
KERNEL dequantize_scaled(IN(Byte, low), Size low_bits, IN(Byte, high), Size high_bits, Size padded, IN(float, levels),
                         IN(float, scales), IN(Byte, exponents), IN(Byte, zero_points), IN(float, shifts),
                         IN(int, column_blocks), Size block_height, Size block_width, Size across, Size width,
                         OUT(Element, out)) {
  unsigned first_block = blockIdx.x / (unsigned)block_height * across;
  FOR_COLUMNS(at, width) {
    unsigned index = blockIdx.x * width + at;
    unsigned block = first_block + (column_blocks ? column_blocks[at] : at / (int)block_width);
    unsigned code = plane_bits(low, low_bits, padded, index);
    if (high) code |= plane_bits(high, high_bits, padded, index) << low_bits;
    float scale = scales ? scales[block] : __uint_as_float(exponents[block] ? exponents[block] << 23 : 1 << 22);
    float level = levels[code] - (zero_points ? zero_points[block] : 0);
    put(out[index], level * scale - (shifts ? shifts[block] : 0.0f));
  }
}

// Solves one linear assignment problem in each block, by the Hungarian method with shortest
// augmenting paths. Each row in turn grows a tree of columns, nearest first by reduced cost, until
// the tree reaches a column that no row owns. `floats` and `integers` are scratch memory of
// [problems, 3, columns], which the block's threads share.
KERNEL assign(IN(float, costs), IN(Size, row_counts), Size rows, Size columns, volatile float* floats,
              volatile int* integers, OUT(Size, assigned)) {
  const float far = 3e38f;
  costs += blockIdx.x * rows * columns, assigned += blockIdx.x * rows;
  floats += blockIdx.x * 3 * columns, integers += blockIdx.x * 3 * columns;
  volatile float *row_potential = floats, *column_potential = floats + columns, *distance = floats + 2 * columns;
  volatile int *owner = integers, *parent = integers + columns, *is_in_tree = integers + 2 * columns;
  FOR_COLUMNS(at, columns) row_potential[at] = 0, column_potential[at] = 0, owner[at] = -1;
  for (int root = 0; root < row_counts[blockIdx.x]; ++root) {
    FOR_COLUMNS(at, columns) distance[at] = far, is_in_tree[at] = 0;
    __syncthreads();
    int column = -1;
    for (int row = root; row >= 0;) {
      float nearest = far;
      int nearest_at = columns;
      FOR_COLUMNS(at, columns) {
        if (is_in_tree[at]) continue;
        float reduced = costs[row * columns + at] - row_potential[row] - column_potential[at];
        if (reduced < distance[at]) distance[at] = reduced, parent[at] = column;
        if (distance[at] < nearest) nearest = distance[at], nearest_at = at;
      }
      float step = -across_block<true>(-nearest);
      column = -across_block<true>(nearest == step ? -nearest_at : -columns);
      if (threadIdx.x == 0) row_potential[root] = row_potential[root] + step;
      FOR_COLUMNS(at, columns) {
        if (is_in_tree[at]) {
          row_potential[owner[at]] = row_potential[owner[at]] + step;
          column_potential[at] = column_potential[at] - step;
        } else {
          distance[at] = distance[at] - step;
          is_in_tree[at] = at == column;
        }
      }
      row = owner[column];
      __syncthreads();
    }
    // Along the path back to the root, each column passes to the row that reached it.
    for (; threadIdx.x == 0 && column >= 0; column = parent[column]) {
      owner[column] = parent[column] < 0 ? root : owner[parent[column]];
    }
    __syncthreads();
  }
  FOR_COLUMNS(at, columns) {
    if (owner[at] >= 0) assigned[owner[at]] = at;
  }
}
