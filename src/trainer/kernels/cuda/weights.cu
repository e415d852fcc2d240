// The kernels that read weights in any packed layout.

#define MAX_MATRICES 8
#define WEIGHTS_PER_BLOCK 8192
#define ROWS_PER_BLOCK 8
// The matrix-vector product reads each weight once for this many tokens.
#define TOKENS_PER_PASS 4

// In the first three layouts, `codes` holds the weights themselves. In the others, a weight is:
//   FOUR_BIT  four_bit_levels[code] * scale, for blocks of 64. Under double quantization, the scale is
//             levels[small_scale] times one of `scales` for each 256 blocks, plus `mean`.
//   INT8      code * scale / 127, for each row.
//   GROUPS    code * scale + offset, both in half precision, for each `group` weights.
//   GRID      scale * small_scale * levels[code] - offset * small_offset. The small numbers are for
//             each `group` weights, and the others for each `block`. A symmetric grid has no offsets.
//   SCALED    (levels[code] - small_offset) * scale - offset, for blocks that are `block` rows high and
//             `group` columns wide, of which `across` lie side by side. Without `scales`, the small ones
//             are the exponents of powers of two. `column_blocks` may scatter a block's columns.
enum Layout { FLOAT, BFLOAT16, HALF, FOUR_BIT, INT8, GROUPS, GRID, SCALED };

struct Matrix {
  // The last three layouts have one or two bit planes, of `bits` bits and `lengths` bytes.
  const void *codes[2], *out, *levels, *scales, *small_scales, *offsets, *small_offsets, *column_blocks;
  // In an aligned matrix, every eight weights of a row share their numbers and can be loaded at once.
  unsigned layout, is_aligned, rows, width, stride, out_stride, bits[2], lengths[2], group, block, across;
  float mean, four_bit_levels[16];
};

struct Matrices { Matrix of[MAX_MATRICES]; };

#define ARRAY(type, address) ((type*)DEVICE_ADDRESS(address))

// Copies the levels of NF4 or FP4 to shared memory, where each thread can read another one.
__device__ inline void share_levels(const Matrix& matrix, float* levels) {
  FOR_COLUMNS(at, 16) levels[at] = matrix.four_bit_levels[at];
  __syncthreads();
}

template <int N>
__device__ inline Vector<unsigned, N> plane_codes(const Matrix& matrix, unsigned index) {
  Vector<unsigned, N> codes = {};
  EACH(plane, 2) {
    unsigned bits = matrix.bits[plane], length = matrix.lengths[plane];
    if (!bits) continue;
    Vector<Byte, N> bytes = *(const Vector<Byte, N>*)(ARRAY(const Byte, matrix.codes[plane]) + index % length);
    unsigned shift = index / length * bits, below = plane ? matrix.bits[0] : 0;
    EACH(i, N) codes.of[i] |= ((bytes.of[i] >> shift) & ((1u << bits) - 1)) << below;
  }
  return codes;
}

// Returns N weights of a row, where N is 1 unless the matrix is aligned.
template <int N>
__device__ inline Vector<float, N> weights_at(const Matrix& matrix, const float* four_bit_levels, unsigned row,
                                           unsigned column) {
  Size index = (Size)row * matrix.stride + column;
  if (matrix.layout == FLOAT) return load<N>(ARRAY(const float, matrix.codes[0]) + index);
  if (matrix.layout == BFLOAT16) return load<N>(ARRAY(const BFloat16, matrix.codes[0]) + index);
  if (matrix.layout == HALF) return load<N>(ARRAY(const Half, matrix.codes[0]) + index);

  Vector<float, N> weights;
  const float *levels = ARRAY(const float, matrix.levels), *scales = ARRAY(const float, matrix.scales);
  const float* offsets = ARRAY(const float, matrix.offsets);
  const Byte *small_scales = ARRAY(const Byte, matrix.small_scales), *small_offsets = ARRAY(const Byte, matrix.small_offsets);
  if (matrix.layout == FOUR_BIT) {
    const Byte* bytes = ARRAY(const Byte, matrix.codes[0]) + index / 2;
    Size block = index / 64;
    float scale = small_scales ? levels[small_scales[block]] * scales[block / 256] + matrix.mean : scales[block];
    // The first code of each byte is its high half.
    unsigned word = N == 8 ? *(const unsigned*)bytes : *bytes << index % 2 * 4;
    EACH(i, N) weights.of[i] = four_bit_levels[(word >> ((i ^ 1) * 4)) & 15] * scale;
    return weights;
  }
  if (matrix.layout == INT8) {
    Vector<signed char, N> codes = *(const Vector<signed char, N>*)(ARRAY(const signed char, matrix.codes[0]) + index);
    float step = scales[row] / 127.0f;
    EACH(i, N) weights.of[i] = codes.of[i] * step;
    return weights;
  }

  Vector<unsigned, N> codes = plane_codes<N>(matrix, index);
  float zero = 0, scale, offset = 0;
  if (matrix.layout == GROUPS) {
    unsigned group = (unsigned)index / matrix.group;
    scale = get(((const Half*)scales)[group]), offset = -get(((const Half*)offsets)[group]);
  } else if (matrix.layout == GRID) {
    unsigned group = (unsigned)index / matrix.group, block = (unsigned)index / matrix.block;
    scale = scales[block] * (signed char)small_scales[group];
    if (offsets) offset = offsets[block] * small_offsets[group];
  } else {
    const int* column_blocks = ARRAY(const int, matrix.column_blocks);
    unsigned block = row / matrix.block * matrix.across + (column_blocks ? column_blocks[column] : column / matrix.group);
    scale = scales ? scales[block] : __uint_as_float(small_scales[block] ? small_scales[block] << 23 : 1 << 22);
    if (small_offsets) zero = small_offsets[block];
    if (offsets) offset = offsets[block];
  }
  EACH(i, N) weights.of[i] = ((levels ? levels[codes.of[i]] : codes.of[i]) - zero) * scale - offset;
  return weights;
}

template <int N>
__device__ inline void dequantize_span(const Matrix& matrix, const float* levels, unsigned block) {
  Size first = (Size)block * WEIGHTS_PER_BLOCK, left = (Size)matrix.rows * matrix.width - first;
  unsigned first_row = first / matrix.width, first_column = first % matrix.width;
  FOR_VECTORS(at, left < WEIGHTS_PER_BLOCK ? left : WEIGHTS_PER_BLOCK, N) {
    unsigned row = first_row + (first_column + at) / matrix.width, column = (first_column + at) % matrix.width;
    store(ARRAY(Element, matrix.out) + (Size)row * matrix.out_stride + column, weights_at<N>(matrix, levels, row, column));
  }
}

// Writes each matrix to its `out`. The blocks take one matrix after another.
KERNEL dequantize(Matrices matrices) {
  __shared__ float levels[16];
  unsigned index = 0, block = blockIdx.x;
  for (;; ++index) {
    unsigned blocks = ((Size)matrices.of[index].rows * matrices.of[index].width + WEIGHTS_PER_BLOCK - 1) / WEIGHTS_PER_BLOCK;
    if (block < blocks) break;
    block -= blocks;
  }
  const Matrix& matrix = matrices.of[index];
  share_levels(matrix, levels);
  if (matrix.is_aligned) dequantize_span<8>(matrix, levels, block);
  else dequantize_span<1>(matrix, levels, block);
}

// Adds one lane's share of a row's products with `count` tokens to their sums.
template <int N>
__device__ inline void add_products(const Matrix& matrix, const float* levels, unsigned row, const Element* input, int count,
                                    unsigned lane, unsigned lanes, Vector<float, TOKENS_PER_PASS>& sums) {
  for (unsigned column = lane * N; column < matrix.width; column += lanes * N) {
    Vector<float, N> weights = weights_at<N>(matrix, levels, row, column);
    EACH(token, TOKENS_PER_PASS) {
      if (token >= count) continue;
      Vector<float, N> values = load<N>(input + token * matrix.width + column);
      EACH(i, N) sums.of[token] += weights.of[i] * values.of[i];
    }
  }
}

// Computes scale * (input * transposed W + second * transposed U), where W is the first `stacked` matrices,
// one below the other. U is the next one, and counts only if `second` is given. A warp takes one row.
KERNEL matvec(Matrices matrices, Size stacked, IN(Element, input), IN(Element, second), Size tokens, Size outputs,
              float scale, OUT(Element, out)) {
  __shared__ float levels[2][16], partial[TOKENS_PER_PASS][MAX_THREADS + ROWS_PER_BLOCK];
  unsigned index = 0, first_row = blockIdx.x * ROWS_PER_BLOCK, above = 0;
  for (; first_row >= matrices.of[index].rows; ++index) {
    above += matrices.of[index].rows;
    first_row -= (matrices.of[index].rows + ROWS_PER_BLOCK - 1) / ROWS_PER_BLOCK * ROWS_PER_BLOCK;
  }
  int terms = second ? 2 : 1;
  for (int term = 0; term < terms; ++term) share_levels(matrices.of[term ? stacked : index], levels[term]);
  unsigned rows = matrices.of[index].rows - first_row < ROWS_PER_BLOCK ? matrices.of[index].rows - first_row : ROWS_PER_BLOCK;
  unsigned lanes = blockDim.x < 32 ? blockDim.x : 32, lane = threadIdx.x % lanes;
  for (int first = 0; first < tokens; first += TOKENS_PER_PASS) {
    int count = tokens - first < TOKENS_PER_PASS ? tokens - first : TOKENS_PER_PASS;
    for (unsigned row = threadIdx.x / lanes; row < rows; row += blockDim.x / lanes) {
      Vector<float, TOKENS_PER_PASS> sums = {};
      for (int term = 0; term < terms; ++term) {
        const Matrix& matrix = matrices.of[term ? stacked : index];
        const Element* own = (term ? second : input) + (Size)first * matrix.width;
        unsigned at = first_row + row + (term ? above : 0);
        if (matrix.is_aligned && can_vectorize(0, own)) add_products<8>(matrix, levels[term], at, own, count, lane, lanes, sums);
        else add_products<1>(matrix, levels[term], at, own, count, lane, lanes, sums);
      }
      EACH(token, TOKENS_PER_PASS) partial[token][row * (lanes + 1) + lane] = sums.of[token];
    }
    __syncthreads();
    FOR_COLUMNS(at, count * rows) {
      unsigned token = at / rows, row = at % rows;
      float sum = 0;
      for (unsigned other = 0; other < lanes; ++other) sum += partial[token][row * (lanes + 1) + other];
      put(out[(first + token) * outputs + above + first_row + row], sum * scale);
    }
    __syncthreads();
  }
}
