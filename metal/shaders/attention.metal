// Paged attention for every window of a round, for heads WIDTH wide.
//
// Keys are cut into pieces at fixed positions, and a row's pieces are merged as
// a left fold. A task that covers all keys folds in registers. A window with
// few rows is spread instead: each piece is a task, and attentionMerge folds
// them afterwards, to the same bits.
//
// A whole threadgroup works on each piece, so that even one row keeps it busy.
// Its simdgroups share out the keys to score them, the (row, head) pairs to
// take the softmax, and the columns to add up the values.
#include "table.h"

constant constexpr int Width = WIDTH, PieceKeys = 256, TaskPairs = 64, PrepareSimdgroups = 4;
constant constexpr int Simdgroups = (Width < 128 ? 128 : Width) / Lanes;
constant constexpr int Octets = 2, BatchPairs = 8 * Octets;
constant constexpr int RunOctets = 4, RunKeys = 8 * RunOctets;  // read at a time, and within one page
constant constexpr int OwnColumns = Width / Simdgroups, Fragments = OwnColumns / 8;

struct Attention {
  const device Table* table;
  const device float* in;
  device half* queries;
  device float* partials;  // [piece of a row][head][Width sums, the largest score, the total weight]
  device half* out;
  const device float* queryGain;
  const device float* keyGain;
  const device float* frequencies;
  int inStride, outStride;
  int pageOffset;  // to [key-value head][keys, values][position][Width]
  int heads, kvHeads, gated, rotated;
  int skipsFirstKey;  // as the predictor does
  float rotaryScale, epsilon;
};

inline device half* keyAt(constant Attention& p, const device Window& w, int kvHead, int position) {
  return w.pages[position / PageRows].halves + p.pageOffset + (2 * kvHead * PageRows + position % PageRows) * Width;
}

inline device float* partialAt(constant Attention& p, const device Window& w, int rowInWindow, int piece, int head) {
  return p.partials + ((w.partialsAt + rowInWindow * w.pieces + piece) * p.heads + head) * (Width + 2);
}

// attentionPrepare gives each simdgroup a query, key or value of a row to norm, rotate and store.
[[kernel]] void attentionPrepare(constant Attention& p [[buffer(0)]], uint3 place [[threadgroup_position_in_grid]],
                                 uint simdgroup [[simdgroup_index_in_threadgroup]], uint lane [[thread_index_in_simdgroup]]) {
  const int row = int(place.y), index = int(place.x * PrepareSimdgroups + simdgroup), kv = index - p.heads;
  if (row >= p.table->rowCount || kv >= 2 * p.kvHeads) return;
  const int position = p.table->rows[row].position, queryStride = p.gated ? 2 * Width : Width;
  const bool isValue = kv >= p.kvHeads;
  const device float* in = p.in + row * p.inStride + (kv < 0 ? index * queryStride : p.heads * queryStride + kv * Width);
  const device float* gain = kv < 0 ? p.queryGain : p.keyGain;
  device half* out = kv < 0 ? p.queries + (row * p.heads + index) * Width
                            : keyAt(p, p.table->windows[p.table->rows[row].window], kv % p.kvHeads, position) + (isValue ? PageRows * Width : 0);
  const bool normed = !isValue && gain != nullptr;
  float scale = 1.f;
  if (normed) {
    float squares = 0.f;
    for (int column = int(lane); column < Width; column += Lanes) squares = fma(in[column], in[column], squares);
    scale = rsqrt(fma(simd_sum(squares), 1.f / Width, p.epsilon));
  }
  for (int column = int(lane); column < Width; column += Lanes) {
    float x = normed ? in[column] * gain[column] : in[column];
    if (!isValue && column < 2 * p.rotated) {
      const int partner = column < p.rotated ? column + p.rotated : column - p.rotated;
      const float angle = float(position) * p.frequencies[min(column, partner)], other = normed ? in[partner] * gain[partner] : in[partner];
      x = fma(x, precise::cos(angle), (column < partner ? -other : other) * precise::sin(angle)) * p.rotaryScale;
    }
    out[column] = toHalf(x * scale);
  }
}

// Fold merges a row's pieces. Scores are in units of log 2.
struct Fold {
  float largest = -INFINITY, weight = 0.f, keep = 0.f, take = 0.f;

  // A piece that lies wholly after the row has no largest score, and changes nothing.
  void next(float2 softmax) {
    const float both = fmax(largest, softmax.x);
    keep = exp2(largest - both), take = exp2(softmax.x - both);
    largest = both, weight = fma(weight, keep, softmax.y * take);
  }

  float2 merged(float2 total, float2 piece) const { return fma(total, float2(keep), piece * take); }

  void store(constant Attention& p, int row, int head, int column, float2 total) const {
    total *= 1.f / weight;
    if (p.gated) {
      const float2 gate = load2(p.in + row * p.inStride + (2 * head + 1) * Width + column);
      total *= float2{sigmoid(gate.x), sigmoid(gate.y)};
    }
    store2(p.out + row * p.outStride + head * Width + column, total);
  }
};

struct Piece {
  float scores[BatchPairs][PieceKeys + 8];  // and then weights; the padding spreads pairs over the banks
  float2 softmax[BatchPairs];               // the largest score, and the total weight
};

// Batch is up to BatchPairs pairs of a task. Those past the last repeat it, and are not stored.
struct Batch {
  const device Window* window;
  int kvHead, group, firstPair, pairs;
  int simdgroup, lane, g, t;

  int rowOf(int pair) const { return (firstPair + min(pair, pairs - 1)) / group; }
  int headOf(int pair) const { return kvHead * group + (firstPair + min(pair, pairs - 1)) % group; }

  // score multiplies a run of keys by the queries. Product j takes columns j and j + 4 of each lane's eight.
  void score(constant Attention& p, threadgroup Piece& piece, int firstKey, int endKey) const {
    const device half* keys = keyAt(p, *window, kvHead, firstKey) + 8 * t;
    float2 sums[RunOctets];
    for (int o = 0; 8 * o < pairs; o++) {
      const int pair = 8 * o + 2 * t;
      const device half* first = p.queries + ((window->firstRow + rowOf(pair)) * p.heads + headOf(pair)) * Width + 4 * g;
      const device half* second = p.queries + ((window->firstRow + rowOf(pair + 1)) * p.heads + headOf(pair + 1)) * Width + 4 * g;
      UNROLL for (int k = 0; k < RunOctets; k++) sums[k] = float2(0.f);
      for (int column = 0; column < Width; column += 32) {
        const float4 a = load4(first + column), b = load4(second + column);
        UNROLL for (int k = 0; k < RunOctets; k++) {
          const device half* key = keys + min(8 * k + g, endKey - 1 - firstKey) * Width + column;
          const float4 low = load4(key), high = load4(key + 4);
          UNROLL for (int j = 0; j < 4; j++) sums[k] = multiplyAdd(float2{low[j], high[j]}, float2{a[j], b[j]}, sums[k]);
        }
      }
      UNROLL for (int k = 0; k < RunOctets; k++) {
        const float2 scores = sums[k] * (Log2E * rsqrt(float(Width)));
        piece.scores[pair][firstKey % PieceKeys + 8 * k + g] = scores.x;
        piece.scores[pair + 1][firstKey % PieceKeys + 8 * k + g] = scores.y;
      }
    }
  }

  // soften turns a pair's scores into weights. It masks by selection, since what lies past a row may be anything.
  void soften(threadgroup Piece& piece, int pair, int firstKey, bool skipsFirst) const {
    const int visible = window->position + rowOf(pair) - firstKey;
    float scores[PieceKeys / Lanes], largest = -INFINITY, weight = 0.f;
    UNROLL for (int i = 0; i < PieceKeys / Lanes; i++) {
      scores[i] = i * Lanes + lane <= visible ? piece.scores[pair][i * Lanes + lane] : -INFINITY;
      if (skipsFirst && i == 0 && lane == 0) scores[i] = -INFINITY;
      largest = fmax(largest, scores[i]);
    }
    largest = simd_max(largest);
    UNROLL for (int i = 0; i < PieceKeys / Lanes; i++) {
      const float own = i * Lanes + lane <= visible ? exp2(scores[i] - largest) : 0.f;
      piece.scores[pair][i * Lanes + lane] = own, weight += own;
    }
    weight = simd_sum(weight);
    if (lane == 0) piece.softmax[pair] = float2{largest, weight};
  }

  // A lane's columns lie side by side, two for each fragment.
  int firstColumn() const { return simdgroup * OwnColumns + 2 * Fragments * t; }

  // weigh adds up an octet's values. Those past the end are zeros, since zero times a stale NaN is NaN.
  void weigh(constant Attention& p, threadgroup Piece& piece, int octet, int firstKey, int endKey, thread float2* sums) const {
    UNROLL for (int f = 0; f < Fragments; f++) sums[f] = float2(0.f);
    for (int key = firstKey; key < endKey; key += RunKeys) {
      const threadgroup float* own = &piece.scores[8 * octet + g][key - firstKey + 2 * t];
      const device half* values = keyAt(p, *window, kvHead, key) + (PageRows + g) * Width + firstColumn();
      float4 run[RunOctets][Fragments / 2];  // all asked for before the first is awaited
      UNROLL for (int k = 0; k < RunOctets; k++) {
        UNROLL for (int f = 0; f < Fragments; f += 2) run[k][f / 2] = key + 8 * k + g < endKey ? load4(values + 8 * k * Width + 2 * f) : float4(0.f);
      }
      UNROLL for (int k = 0; k < RunOctets; k++) {
        const float2 weights = float2{own[8 * k], own[8 * k + 1]};
        UNROLL for (int f = 0; f < Fragments; f += 2) {
          sums[f] = multiplyAdd(weights, run[k][f / 2].xy, sums[f]);
          sums[f + 1] = multiplyAdd(weights, run[k][f / 2].zw, sums[f + 1]);
        }
      }
    }
  }

  void attend(constant Attention& p, threadgroup Piece& piece, int firstKey, int endKey) const {
    const bool spread = window->partialsAt >= 0;
    Fold folds[Octets];
    float2 totals[Octets][Fragments] = {};
    for (int key = firstKey; key < endKey; key += PieceKeys) {
      const int end = min(key + PieceKeys, endKey);
      for (int run = key + simdgroup * RunKeys; run < end; run += Simdgroups * RunKeys) score(p, piece, run, end);
      threadgroup_barrier(mem_flags::mem_threadgroup);
      for (int pair = simdgroup; pair < pairs; pair += Simdgroups) soften(piece, pair, key, p.skipsFirstKey && key == 0);
      threadgroup_barrier(mem_flags::mem_threadgroup);
      UNROLL for (int o = 0; o < Octets; o++) {
        if (8 * o >= pairs) continue;
        float2 sums[Fragments];
        weigh(p, piece, o, key, end, sums);
        const int pair = 8 * o + g;
        const float2 softmax = piece.softmax[min(pair, pairs - 1)];
        if (!spread) {
          folds[o].next(softmax);
          UNROLL for (int f = 0; f < Fragments; f++) totals[o][f] = folds[o].merged(totals[o][f], sums[f]);
        } else if (pair < pairs) {
          device float* partial = partialAt(p, *window, rowOf(pair), key / PieceKeys, headOf(pair));
          UNROLL for (int f = 0; f < Fragments; f++) store2(partial + firstColumn() + 2 * f, sums[f]);
          if (firstColumn() == 0) store2(partial + Width, softmax);
        }
      }
      threadgroup_barrier(mem_flags::mem_threadgroup);
    }
    UNROLL for (int o = 0; o < Octets; o++) {
      const int pair = 8 * o + g;
      if (spread || pair >= pairs) continue;
      UNROLL for (int f = 0; f < Fragments; f++) folds[o].store(p, window->firstRow + rowOf(pair), headOf(pair), firstColumn() + 2 * f, totals[o][f]);
    }
  }
};

// attention's threadgroups share out the tasks of every key-value head, however many there are.
[[kernel, max_total_threads_per_threadgroup(256)]] void attention(
    constant Attention& p [[buffer(0)]], threadgroup Piece* piece [[threadgroup(0)]], uint3 place [[threadgroup_position_in_grid]],
    uint3 grid [[threadgroups_per_grid]], uint simdgroup [[simdgroup_index_in_threadgroup]], uint lane [[thread_index_in_simdgroup]]) {
  const int group = p.heads / p.kvHeads;
  for (int i = int(place.x); i < p.table->taskCount * p.kvHeads; i += int(grid.x)) {
    const device AttentionTask& task = p.table->tasks[i / p.kvHeads];
    const device Window* window = p.table->windows + task.window;
    const int endPair = min(task.firstPair + TaskPairs, window->rows * group);
    for (int pair = task.firstPair; pair < endPair; pair += BatchPairs) {
      const Batch batch{window, i % p.kvHeads, group, pair, min(endPair - pair, BatchPairs), int(simdgroup), int(lane), rowOfLane(lane), pairOfLane(lane)};
      batch.attend(p, *piece, task.firstKey, min(task.endKey, window->position + batch.rowOf(BatchPairs) + 1));
    }
  }
}

// attentionMerge gives each thread two columns of one head of a spread row.
[[kernel]] void attentionMerge(constant Attention& p [[buffer(0)]], uint3 place [[threadgroup_position_in_grid]], uint index [[thread_index_in_threadgroup]]) {
  const int row = int(place.y), head = int(place.x), column = 2 * int(index);
  if (row >= p.table->rowCount) return;
  const device Window& w = p.table->windows[p.table->rows[row].window];
  if (w.partialsAt < 0) return;
  const device float* partial = partialAt(p, w, row - w.firstRow, 0, head);
  Fold fold;
  float2 total = float2(0.f);
  for (int left = p.table->rows[row].position / PieceKeys; left >= 0; left--, partial += p.heads * (Width + 2)) {
    fold.next(load2(partial + Width));
    total = fold.merged(total, load2(partial + column));
  }
  fold.store(p, row, head, column, total);
}
