// The kernels in which a block takes one row of activations, or one assignment problem.

__device__ inline float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }

// Normalizes `input`, or its sum with `addend` if there is one, which is also written to `sum`.
template <int N>
__device__ inline void normalize(const float* input, const Element* addend, const float* gain, Size width, float eps,
                                 float* sum, Element* out) {
  float squares = 0;
  FOR_VECTORS(at, width, N) {
    Vector<float, N> values = load<N>(input + at);
    if (addend) {
      Vector<float, N> added = load<N>(addend + at);
      EACH(i, N) values.of[i] += added.of[i];
      store(sum + at, values);
    }
    EACH(i, N) squares += values.of[i] * values.of[i];
  }
  float scale = 1.0f / sqrtf(across_block<false>(squares) / width + eps);
  FOR_VECTORS(at, width, N) {
    Vector<float, N> values = load<N>((addend ? sum : input) + at), gains = load<N>(gain + at);
    EACH(i, N) values.of[i] = values.of[i] * scale * gains.of[i];
    store(out + at, values);
  }
}

KERNEL rms_norm(IN(float, input), IN(Element, addend), IN(float, gain), Size width, float eps, float* sum,
                OUT(Element, out)) {
  input += blockIdx.x * width, out += blockIdx.x * width;
  if (addend) addend += blockIdx.x * width, sum += blockIdx.x * width;
  if (can_vectorize(width, input, addend, gain, sum, out)) normalize<8>(input, addend, gain, width, eps, sum, out);
  else normalize<1>(input, addend, gain, width, eps, sum, out);
}

// Writes the gradient of the norm's input, plus `of_residual`, the gradient of the residual stream, if
// there is one. `of_addend` may ask for a copy in the element type.
template <int N>
__device__ inline void normalize_backward(const float* input, const float* gain, const Element* gradient,
                                          const float* of_residual, Size width, float eps, float* out, Element* of_addend) {
  float squares = 0, along = 0;
  FOR_VECTORS(at, width, N) {
    Vector<float, N> values = load<N>(input + at), gains = load<N>(gain + at), slopes = load<N>(gradient + at);
    EACH(i, N) squares += values.of[i] * values.of[i], along += slopes.of[i] * gains.of[i] * values.of[i];
  }
  float scale = 1.0f / sqrtf(across_block<false>(squares) / width + eps);
  along = across_block<false>(along) * scale * scale / width;
  FOR_VECTORS(at, width, N) {
    Vector<float, N> values = load<N>(input + at), gains = load<N>(gain + at), slopes = load<N>(gradient + at);
    EACH(i, N) slopes.of[i] = (slopes.of[i] * gains.of[i] - values.of[i] * along) * scale;
    if (of_residual) {
      Vector<float, N> passed = load<N>(of_residual + at);
      EACH(i, N) slopes.of[i] += passed.of[i];
    }
    store(out + at, slopes);
    if (of_addend) store(of_addend + at, slopes);
  }
}

KERNEL rms_norm_backward(IN(float, input), IN(float, gain), IN(Element, gradient), IN(float, of_residual), Size width,
                         float eps, OUT(float, out), OUT(Element, of_addend)) {
  input += blockIdx.x * width, gradient += blockIdx.x * width, out += blockIdx.x * width;
  if (of_residual) of_residual += blockIdx.x * width;
  if (of_addend) of_addend += blockIdx.x * width;
  if (can_vectorize(width, input, gain, gradient, of_residual, out, of_addend)) {
    normalize_backward<8>(input, gain, gradient, of_residual, width, eps, out, of_addend);
  } else {
    normalize_backward<1>(input, gain, gradient, of_residual, width, eps, out, of_addend);
  }
}

// These compute the gated linear unit of swiglu.rs, whose `Gating` explains the four constants.
struct Gating { float linear, cubic, limit, shift; };

// Writes the result, or given its `gradient` the gradients of the gates and of the other factors.
template <int N>
__device__ inline void gate_row(const Element* both, const Element* gradient, Size width, Gating gating, Element* out) {
  auto [linear, cubic, limit, shift] = gating;
  FOR_VECTORS(at, width, N) {
    Vector<float, N> gates = load<N>(both + at), ups = load<N>(both + width + at), slopes = {};
    if (gradient) slopes = load<N>(gradient + at);
    EACH(i, N) {
      float given_gate = gates.of[i], given_up = ups.of[i], slope = slopes.of[i];
      float gate = given_gate > limit ? limit : given_gate;
      float up = (given_up > limit ? limit : given_up < -limit ? -limit : given_up) + shift;
      float open = sigmoid(gate * (linear + cubic * gate * gate)), steepness = linear + 3.0f * cubic * gate * gate;
      float of_gate = given_gate > limit ? 0.0f : slope * up * open * (1.0f + gate * (1.0f - open) * steepness);
      gates.of[i] = gradient ? of_gate : gate * open * up;
      ups.of[i] = fabsf(given_up) > limit ? 0.0f : slope * gate * open;
    }
    store(out + at, gates);
    if (gradient) store(out + width + at, ups);
  }
}

KERNEL swiglu(IN(Element, both), Size width, float linear, float cubic, float limit, float shift, OUT(Element, out)) {
  both += blockIdx.x * 2 * width, out += blockIdx.x * width;
  if (can_vectorize(width, both, out)) gate_row<8>(both, nullptr, width, {linear, cubic, limit, shift}, out);
  else gate_row<1>(both, nullptr, width, {linear, cubic, limit, shift}, out);
}

KERNEL swiglu_backward(IN(Element, both), IN(Element, gradient), Size width, float linear, float cubic, float limit,
                       float shift, OUT(Element, out)) {
  both += blockIdx.x * 2 * width, gradient += blockIdx.x * width, out += blockIdx.x * 2 * width;
  if (can_vectorize(width, both, gradient, out)) gate_row<8>(both, gradient, width, {linear, cubic, limit, shift}, out);
  else gate_row<1>(both, gradient, width, {linear, cubic, limit, shift}, out);
}

// The angles of one token. Each head has `half` pairs that are rotated, and a pair's features are `gap` apart.
struct Angles { const float *cosines, *sines; int half, gap; float direction; };

// Returns N features of a head, from `at` on, rotated. Unless N is 1, the pairs are not interleaved.
template <int N>
__device__ inline Vector<float, N> rotated(const Element* head, int at, Angles angles) {
  Vector<float, N> values = load<N>(head + at);
  if (at >= 2 * angles.half) return values;
  bool is_second = angles.gap == 1 ? at % 2 : at >= angles.half;
  int pair = angles.gap == 1 ? at / 2 : at - is_second * angles.half;
  Vector<float, N> partners = load<N>(head + at + (is_second ? -angles.gap : angles.gap));
  Vector<float, N> cosines = load<N>(angles.cosines + pair), sines = load<N>(angles.sines + pair);
  float sign = is_second ? angles.direction : -angles.direction;
  EACH(i, N) values.of[i] = values.of[i] * cosines.of[i] + partners.of[i] * sines.of[i] * sign;
  return values;
}

template <int N>
__device__ inline void rotate_row(const Element* packed, int width, int turned, int size, Angles angles, Element* out) {
  FOR_VECTORS(at, width, N) {
    store(out + at, at < turned ? rotated<N>(packed + at - at % size, at % size, angles) : load<N>(packed + at));
  }
}

// Rotates the first `turned` features of each row, which are heads of `size` features.
KERNEL rotate(IN(Element, packed), IN(float, cosines), IN(float, sines), Size width, Size turned, Size size, Size half,
              Size gap, float direction, OUT(Element, out)) {
  packed += blockIdx.x * width, out += blockIdx.x * width, cosines += blockIdx.x * half, sines += blockIdx.x * half;
  Angles angles{cosines, sines, (int)half, (int)gap, direction};
  if (can_vectorize(size | gap, packed, cosines, sines, out)) rotate_row<8>(packed, width, turned, size, angles, out);
  else rotate_row<1>(packed, width, turned, size, angles, out);
}

template <int N>
__device__ inline void score_row(const Element* logits, int label, Size width, float* figures) {
  float own = get(logits[label]), most = own, sum = 0, ahead = 0;
  FOR_VECTORS(at, width, N) {
    Vector<float, N> values = load<N>(logits + at);
    EACH(i, N) most = fmaxf(most, values.of[i]);
  }
  most = across_block<true>(most);
  FOR_VECTORS(at, width, N) {
    Vector<float, N> values = load<N>(logits + at);
    EACH(i, N) {
      sum += expf(values.of[i] - most);
      ahead += values.of[i] > own || (values.of[i] == own && at + i < label);
    }
  }
  float divisor = most + logf(across_block<false>(sum));
  ahead = across_block<false>(ahead);
  if (threadIdx.x == 0) figures[0] = divisor - own, figures[1] = ahead == 0 && own == most, figures[2] = divisor;
}

KERNEL cross_entropy(IN(Element, logits), IN(Size, labels), Size width, OUT(float, figures)) {
  logits += blockIdx.x * width, figures += blockIdx.x * 3;
  if (can_vectorize(width, logits)) score_row<8>(logits, labels[blockIdx.x], width, figures);
  else score_row<1>(logits, labels[blockIdx.x], width, figures);
}

template <int N>
__device__ inline void score_row_backward(const Element* logits, int label, float divisor, float upstream, Size width,
                                          Element* out) {
  FOR_VECTORS(at, width, N) {
    Vector<float, N> values = load<N>(logits + at);
    EACH(i, N) values.of[i] = (expf(values.of[i] - divisor) - (at + i == label)) * upstream;
    store(out + at, values);
  }
}

KERNEL cross_entropy_backward(IN(Element, logits), IN(Size, labels), IN(float, figures), IN(float, upstream), Size width,
                              OUT(Element, out)) {
  logits += blockIdx.x * width, out += blockIdx.x * width;
  int label = labels[blockIdx.x];
  float divisor = figures[blockIdx.x * 3 + 2], slope = upstream[blockIdx.x];
  if (can_vectorize(width, logits, out)) score_row_backward<8>(logits, label, divisor, slope, width, out);
  else score_row_backward<1>(logits, label, divisor, slope, width, out);
}

template <int N>
__device__ inline void sum_some_rows(const Element* rows, const Size* first, const Size* end, Size width, Element* out) {
  FOR_VECTORS(at, width, N) {
    Vector<float, N> sums = {};
    for (const Size* source = first; source < end; ++source) {
      Vector<float, N> values = load<N>(rows + *source * width + at);
      EACH(i, N) sums.of[i] += values.of[i];
    }
    store(out + at, sums);
  }
}

// Row i of the result is the sum of the rows that `table` lists from its entry table[i] up to table[i + 1].
KERNEL sum_rows(IN(Element, rows), IN(Size, table), Size width, OUT(Element, out)) {
  const Size *first = table + table[blockIdx.x], *end = table + table[blockIdx.x + 1];
  out += blockIdx.x * width;
  if (can_vectorize(width, rows, out)) sum_some_rows<8>(rows, first, end, width, out);
  else sum_some_rows<1>(rows, first, end, width, out);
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
