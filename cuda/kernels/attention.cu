// Paged attention for every window of a round, for heads WIDTH wide.
//
// Keys are cut into pieces at fixed positions, and a row's pieces are merged as
// a left fold. A task that covers all keys folds in registers. A window with
// few rows is spread instead: each piece is a task, and attentionMerge folds
// them afterwards, to the same bits.
#include "table.cuh"

constexpr int Width = WIDTH, PieceKeys = 256, TileKeys = 32, Stages = 3;
// A warp has registers for the sums and the fold of 128 columns. Wider heads
// take two warps, which both compute the scores.
constexpr int WarpColumns = Width < 128 ? Width : 128, WarpPairs = 16, TaskPairs = 64;
constexpr int Threads = TaskPairs / WarpPairs * (Width / WarpColumns) * Warp;
constexpr int KeyBytes = 2 * Width + 16;  // the padding spreads keys over the banks
constexpr int StageBytes = 2 * TileKeys * KeyBytes;

struct Attention {
  const Table* table;
  const float* in;
  half* queries;
  float* partials;  // [piece of a row][head][Width sums, the largest score, the total weight]
  half* out;
  const float *queryGain, *keyGain, *frequencies;
  int inStride, outStride;
  int pageOffset;  // to [key-value head][keys, values][position][Width]
  int heads, kvHeads, gated, rotated;
  int skipsFirstKey;  // as the predictor does
  float rotaryScale, epsilon;

  DEVICE int queryStride() const { return gated ? 2 * Width : Width; }
  DEVICE float2 gate(int row, int head, int column) const {
    return gated ? *reinterpret_cast<const float2*>(in + size_t(row) * inStride + (2 * head + 1) * Width + column) : float2{};
  }
  DEVICE half* keyAt(const Window& w, int kvHead, int position) const {
    return w.pages[position / PageRows] + pageOffset + (2 * kvHead * PageRows + position % PageRows) * Width;
  }
  DEVICE float* partial(const Window& w, int rowInWindow, int piece, int head) const {
    return partials + (size_t(w.partialsAt + rowInWindow * w.pieces + piece) * heads + head) * (Width + 2);
  }
};

// attentionPrepare gives each warp a query, key or value of a row to norm, rotate and store.
KERNEL attentionPrepare(const __grid_constant__ Attention p) {
  releaseNextKernel();
  const int index = blockIdx.x * (blockDim.x / Warp) + warp(), kv = index - p.heads;
  if (blockIdx.y >= p.table->rowCount || kv >= 2 * p.kvHeads) return awaitEarlierKernels();
  const Row row = p.table->rows[blockIdx.y];
  const bool isValue = kv >= p.kvHeads;
  const float* in = p.in + size_t(blockIdx.y) * p.inStride + (kv < 0 ? index * p.queryStride() : p.heads * p.queryStride() + kv * Width);
  const float* gain = kv < 0 ? p.queryGain : isValue ? nullptr : p.keyGain;
  half* out = kv < 0 ? p.queries + (size_t(blockIdx.y) * p.heads + index) * Width
                     : p.keyAt(p.table->windows[row.window], kv % p.kvHeads, row.position) + (isValue ? PageRows * Width : 0);
  constexpr int Each = Width / Warp;
  const int rotated = isValue ? 0 : p.rotated;
  float own[Each], other[Each];  // what multiplies a column and its partner
  auto partner = [&](int column) { return column < rotated ? column + rotated : column < 2 * rotated ? column - rotated : column; };
#pragma unroll
  for (int i = 0; i < Each; i++) {
    const int column = i * Warp + lane();
    own[i] = 1, other[i] = 0;
    if (column < 2 * rotated) {
      sincosf(float(row.position) * p.frequencies[min(column, partner(column))], &other[i], &own[i]);
      own[i] *= p.rotaryScale, other[i] *= column < rotated ? -p.rotaryScale : p.rotaryScale;
    }
    if (gain) own[i] *= gain[column], other[i] *= gain[partner(column)];
  }
  awaitEarlierKernels();
  float squares = 0;
#pragma unroll
  for (int i = 0; i < Each; i++) {
    const float x = in[i * Warp + lane()];
    squares = fmaf(x, x, squares);
    own[i] = fmaf(x, own[i], in[partner(i * Warp + lane())] * other[i]);
  }
  const float scale = gain ? rsqrtf(fmaf(sumOfLanes(squares), 1.f / Width, p.epsilon)) : 1.f;
#pragma unroll
  for (int i = 0; i < Each; i++) out[i * Warp + lane()] = toHalf(own[i] * scale);
}

// Fold merges a row's pieces. Scores are in units of log 2.
struct Fold {
  float largest = MINUS_INFINITY, weight = 0;
  float keep, take;

  // A piece that lies wholly after the row has no largest score, and changes nothing.
  DEVICE void next(float pieceLargest, float pieceWeight) {
    const float both = fmaxf(largest, pieceLargest);
    keep = power2(largest - both), take = power2(pieceLargest - both);
    largest = both, weight = merged(weight, pieceWeight);
  }
  DEVICE float merged(float total, float piece) const { return fmaf(total, keep, piece * take); }

  DEVICE void store(const Attention& p, int row, int head, int column, float2 total, float2 gate) const {
    const float inverse = __fdividef(1.f, weight);
    total = {total.x * inverse, total.y * inverse};
    if (p.gated) total = {total.x * sigmoid(gate.x), total.y * sigmoid(gate.y)};
    *reinterpret_cast<uint32_t*>(p.out + size_t(row) * p.outStride + head * Width + column) = toHalves(total.x, total.y);
  }
};

template <bool Transposed> DEVICE void loadFragments(uint32_t (&b)[4], uint32_t at) {
  if constexpr (Transposed)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];" : "=r"(b[0]), "=r"(b[1]), "=r"(b[2]), "=r"(b[3]) : "r"(at) : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];" : "=r"(b[0]), "=r"(b[1]), "=r"(b[2]), "=r"(b[3]) : "r"(at) : "memory");
}

// Piece is the running softmax of a warp's 16 pairs. A lane has pairs lane / 4 and lane / 4 + 8.
struct Piece {
  float largest[2] = {MINUS_INFINITY, MINUS_INFINITY}, weight[2] = {};
  float sums[WarpColumns / 8][4] = {};

  // visible is, for each of the lane's pairs, the last key of the tile that it may see.
  DEVICE void attend(const uint32_t (&query)[Width / 16][4], uint32_t stage, int firstColumn, const int (&visible)[2], bool skipsFirst) {
    float scores[TileKeys / 8][4] = {};
    uint32_t b[4];
#pragma unroll
    for (int k = 0; k < Width / 32; k++)
#pragma unroll
      for (int n = 0; n < TileKeys / 8; n++) {
        loadFragments<false>(b, stage + (8 * n + lane() % 8) * KeyBytes + 64 * k + lane() / 8 * 16);
        mma(scores[n], query[2 * k], b[0], b[1]);
        mma(scores[n], query[2 * k + 1], b[2], b[3]);
      }
    if (skipsFirst && lane() % 4 == 0) scores[0][0] = scores[0][2] = MINUS_INFINITY;
    uint32_t weights[TileKeys / 16][4];
#pragma unroll
    for (int pair = 0; pair < 2; pair++) soften(pair, scores, visible[pair], weights);
#pragma unroll
    for (int k = 0; k < TileKeys / 16; k++)
#pragma unroll
      for (int n = 0; n < WarpColumns / 16; n++) {
        loadFragments<true>(b, stage + (TileKeys + 16 * k + lane() % 16) * KeyBytes + 2 * firstColumn + 32 * n + lane() / 16 * 16);
        mma(sums[2 * n], weights[k], b[0], b[1]);
        mma(sums[2 * n + 1], weights[k], b[2], b[3]);
      }
  }

  DEVICE void soften(int pair, float (&scores)[TileKeys / 8][4], int visible, uint32_t (&weights)[TileKeys / 16][4]) {
    float top = largest[pair];
#pragma unroll
    for (int i = 0; i < TileKeys / 4; i++) {
      float& score = scores[i / 2][2 * pair + i % 2];
      score = i / 2 * 8 + lane() % 4 * 2 + i % 2 <= visible ? score * (Log2E * rsqrtf(Width)) : MINUS_INFINITY;
      top = fmaxf(top, score);
    }
    top = maxOfLanes<4>(top);
    const float base = top == MINUS_INFINITY ? 0.f : top, keep = power2(largest[pair] - base);
    largest[pair] = top, weight[pair] *= keep;
#pragma unroll
    for (int n = 0; n < TileKeys / 8; n++) {
      const float first = power2(scores[n][2 * pair] - base), second = power2(scores[n][2 * pair + 1] - base);
      weight[pair] += first + second;
      weights[n / 2][n % 2 * 2 + pair] = asBits(__floats2half2_rn(first, second));
    }
#pragma unroll
    for (int n = 0; n < WarpColumns / 8; n++) sums[n][2 * pair] *= keep, sums[n][2 * pair + 1] *= keep;
  }
};

// copyTile fills what lies past the task's end with zeros, since zero times a stale NaN is NaN.
DEVICE void copyTile(const Attention& p, const Window& w, int kvHead, int firstKey, int endKey, uint32_t stage) {
  if (firstKey < endKey) {
    constexpr int KeyPieces = Width / 8, KeysAtOnce = Threads / KeyPieces;
    const int key = threadIdx.x / KeyPieces, piece = threadIdx.x % KeyPieces;
    const half* from = p.keyAt(w, kvHead, firstKey) + key * Width + 8 * piece;
    const uint32_t to = stage + key * KeyBytes + 16 * piece;
#pragma unroll
    for (int i = 0; i < TileKeys; i += KeysAtOnce) {
      copy16OrZero(to + i * KeyBytes, from + i * Width, firstKey + key + i < endKey);
      copy16OrZero(to + (TileKeys + i) * KeyBytes, from + (PageRows + i) * Width, firstKey + key + i < endKey);
    }
  }
  commitCopies();
}

DEVICE void runTask(const Attention& p, const AttentionTask task, int kvHead, uint32_t shared) {
  const Window& w = p.table->windows[task.window];
  const int group = p.heads / p.kvHeads, pairs = w.rows * group, position = w.position;
  const int warpPair = task.firstPair + warp() / (Width / WarpColumns) * WarpPairs, firstColumn = warp() % (Width / WarpColumns) * WarpColumns;
  const int warpEnd = warpPair < pairs ? position + min(warpPair + WarpPairs - 1, pairs - 1) / group + 1 : 0;
  // Lanes past the last pair repeat it, and store nothing.
  auto pairOf = [&](int i) { return warpPair + lane() / 4 + 8 * i; };
  auto rowOf = [&](int i) { return min(pairOf(i), pairs - 1) / group; };
  auto headOf = [&](int i) { return kvHead * group + pairOf(i) % group; };
  const int positions[2] = {position + rowOf(0), position + rowOf(1)};
  const bool spread = w.partialsAt >= 0;
  awaitEarlierKernels();

  for (int i = 0; i < Stages - 1; i++) copyTile(p, w, kvHead, task.firstKey + i * TileKeys, task.endKey, shared + i * StageBytes);
  uint32_t query[Width / 16][4] = {};
  if (warpPair < pairs) {
#pragma unroll
    for (int i = 0; i < 2; i++) {
      const uint32_t* from = reinterpret_cast<const uint32_t*>(p.queries + (size_t(w.firstRow + rowOf(i)) * p.heads + headOf(i)) * Width) + lane() % 4;
#pragma unroll
      for (int k = 0; k < Width / 8; k++) query[k / 2][k % 2 * 2 + i] = from[4 * k];
    }
  }

  Fold folds[2];
  float totals[WarpColumns / 8][4] = {};
  for (int key = task.firstKey, buffer = 0; key < task.endKey;) {
    Piece piece;
    for (const int end = min(key + PieceKeys, task.endKey); key < end; key += TileKeys, buffer = (buffer + 1) % Stages) {
      awaitCopies<Stages - 2>();
      __syncthreads();
      copyTile(p, w, kvHead, key + (Stages - 1) * TileKeys, task.endKey, shared + (buffer + Stages - 1) % Stages * StageBytes);
      if (key < warpEnd) piece.attend(query, shared + buffer * StageBytes, firstColumn, {positions[0] - key, positions[1] - key}, p.skipsFirstKey && key == 0);
    }
#pragma unroll
    for (int i = 0; i < 2; i++) {
      const float weight = sumOfLanes<4>(piece.weight[i]);
      if (!spread) {
        folds[i].next(piece.largest[i], weight);
#pragma unroll
        for (int j = 0; j < WarpColumns / 4; j++) totals[j / 2][2 * i + j % 2] = folds[i].merged(totals[j / 2][2 * i + j % 2], piece.sums[j / 2][2 * i + j % 2]);
      } else if (pairOf(i) < pairs) {
        float2* partial = reinterpret_cast<float2*>(p.partial(w, rowOf(i), task.firstKey / PieceKeys, headOf(i)));
#pragma unroll
        for (int n = 0; n < WarpColumns / 8; n++) partial[firstColumn / 2 + 4 * n + lane() % 4] = {piece.sums[n][2 * i], piece.sums[n][2 * i + 1]};
        if (firstColumn == 0 && lane() % 4 == 0) partial[Width / 2] = {piece.largest[i], weight};
      }
    }
  }
#pragma unroll
  for (int i = 0; i < 2; i++) {
    if (spread || pairOf(i) >= pairs) continue;
    const int row = w.firstRow + rowOf(i), head = headOf(i), column = firstColumn + lane() % 4 * 2;
    float2 gates[WarpColumns / 8];  // all read before any store, which they would otherwise wait for
#pragma unroll
    for (int n = 0; n < WarpColumns / 8; n++) gates[n] = p.gate(row, head, column + 8 * n);
#pragma unroll
    for (int n = 0; n < WarpColumns / 8; n++) folds[i].store(p, row, head, column + 8 * n, {totals[n][2 * i], totals[n][2 * i + 1]}, gates[n]);
  }
}

// attention's blocks share out the tasks of every key-value head, however many there are.
KERNEL __launch_bounds__(Threads, 1) attention(const __grid_constant__ Attention p) {
  extern __shared__ __align__(16) char shared[];
  releaseNextKernel();
  for (int i = blockIdx.x; i < p.table->taskCount * p.kvHeads; i += gridDim.x) {
    runTask(p, p.table->tasks[i / p.kvHeads], i % p.kvHeads, sharedAddress(shared));
    __syncthreads();
  }
  awaitEarlierKernels();
}

// attentionMerge gives each thread two columns of one head of a spread row.
KERNEL attentionMerge(const __grid_constant__ Attention p) {
  if (blockIdx.y >= p.table->rowCount) return awaitEarlierKernels();
  const Row row = p.table->rows[blockIdx.y];
  const Window w = p.table->windows[row.window];
  awaitEarlierKernels();
  if (w.partialsAt < 0) return;
  const int pieces = row.position / PieceKeys + 1, stride = p.heads * (Width + 2) / 2;
  const float2* partials = reinterpret_cast<const float2*>(p.partial(w, blockIdx.y - w.firstRow, 0, blockIdx.x));
  const float2 gate = p.gate(blockIdx.y, blockIdx.x, 2 * threadIdx.x);
  Fold fold;
  float2 total = {};
  // Memory is far slower than the fold, so a warp's worth of pieces travel at once.
  for (int first = 0; first < pieces; first += Warp, partials += Warp * stride) {
    const int count = min(pieces - first, Warp);
    const float2 softmax = lane() < count ? partials[lane() * stride + Width / 2] : float2{MINUS_INFINITY, 0};
    float2 sums[Warp];
#pragma unroll
    for (int i = 0; i < Warp; i++) sums[i] = i < count ? partials[i * stride + threadIdx.x] : float2{};
#pragma unroll
    for (int i = 0; i < Warp; i++) {
      if (i == 4 && count <= 4) break;
      fold.next(__shfl_sync(AllLanes, softmax.x, i), __shfl_sync(AllLanes, softmax.y, i));
      total = {fold.merged(total.x, sums[i].x), fold.merged(total.y, sums[i].y)};
    }
  }
  fold.store(p, blockIdx.y, blockIdx.x, 2 * threadIdx.x, total, gate);
}
