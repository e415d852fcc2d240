// The attention of one new token in each sequence to that sequence's KV cache.

#define MAX_SEQUENCES 64
#define MAX_HEAD_DIM 512
// The online softmax updates its maximum and its sum once for this many positions.
#define POSITIONS_PER_PASS 256

// The cache holds [2 * kv_heads, capacity, size] elements, of which each head has `length` positions so far.
struct Cache { Element* heads; unsigned capacity, length; };
struct Caches { Cache of[MAX_SEQUENCES]; };

template <int N>
__device__ inline float dot(const float* query, const Element* key, int size) {
  float sum = 0;
  for (int at = 0; at < size; at += N) {
    Vector<float, N> values = load<N>(key + at);
    EACH(i, N) sum += query[at + i] * values.of[i];
  }
  return sum;
}

// A block takes one query head of one sequence. It rotates the new query and key as `rotate` does, if
// there are angles. The first block of each KV head appends the new key and value to the cache.
KERNEL attend_to_cache(IN(Element, packed), Caches caches, IN(float, cosines), IN(float, sines), Size half, Size gap,
                       IN(float, sinks), Size heads, Size kv_heads, Size size, Size window, OUT(Element, out)) {
  __shared__ float query[MAX_HEAD_DIM], sums[MAX_HEAD_DIM], scores[POSITIONS_PER_PASS];
  int row = blockIdx.x / heads, head = blockIdx.x % heads, group = heads / kv_heads, kv_head = head / group;
  int length = caches.of[row].length;
  Size head_stride = caches.of[row].capacity * size;
  Element *keys = ARRAY(Element, caches.of[row].heads) + kv_head * head_stride, *values = keys + kv_heads * head_stride;
  packed += row * (heads + 2 * kv_heads) * size, out += blockIdx.x * size;
  Angles angles{cosines + row * half, sines + row * half, (int)half, (int)gap, 1.0f};

  // The online softmax starts from the new token itself.
  float scale = 1.0f / sqrtf(size), own = 0;
  FOR_COLUMNS(at, size) {
    float key = rounded(rotated<1>(packed + (heads + kv_head) * size, at, angles).of[0]);
    query[at] = rounded(rotated<1>(packed + head * size, at, angles).of[0]);
    sums[at] = get(packed[(heads + kv_heads + kv_head) * size + at]);
    own += query[at] * key;
    if (head % group == 0) put(keys[length * size + at], key), put(values[length * size + at], sums[at]);
  }
  float most = across_block<false>(own) * scale, total = 1;
  for (int first = window && length >= window ? length + 1 - window : 0; first < length; first += POSITIONS_PER_PASS) {
    int count = length - first < POSITIONS_PER_PASS ? length - first : POSITIONS_PER_PASS;
    float new_most = most, added = 0;
    FOR_COLUMNS(at, count) {
      const Element* key = keys + (first + at) * size;
      scores[at] = (can_vectorize(size, key) ? dot<8>(query, key, size) : dot<1>(query, key, size)) * scale;
      new_most = fmaxf(new_most, scores[at]);
    }
    new_most = across_block<true>(new_most);
    FOR_COLUMNS(at, count) added += scores[at] = expf(scores[at] - new_most);
    float kept = expf(most - new_most);
    total = total * kept + across_block<false>(added), most = new_most;
    FOR_COLUMNS(feature, size) {
      float sum = sums[feature] * kept;
      for (int at = 0; at < count; ++at) sum += scores[at] * get(values[(first + at) * size + feature]);
      sums[feature] = sum;
    }
    __syncthreads();
  }
  if (sinks) total += expf(sinks[head] - most);
  FOR_COLUMNS(at, size) put(out[at], sums[at] / total);
}
