// Pairs each row's embedding with the hidden row before it, each normed, as the
// predictor's input. Slots and records hold hidden rows in that same form.
#include "table.cuh"

constexpr int Threads = 512, MostQuads = 4;

enum Stage { InRound, FirstGuess, LaterGuess };

struct Pair {
  const Table* table;
  const float* embedded;
  const float* residual;
  const float* slices;
  const float* finalGain;  // of the norm that makes a hidden row of the residual
  const float* embeddingGain;
  const float* hiddenGain;
  half* paired;
  half* records;
  int sliceCount, sliceStride, stride, width, pairedStride, slotOffset;
  Stage stage;
  float finalEpsilon, embeddingEpsilon, hiddenEpsilon;

  DEVICE half* before(int row) const { return paired + size_t(row) * pairedStride + width; }
  DEVICE half* record(int index) const { return records + size_t(index) * width; }
  DEVICE half* inSlot(float* slot) const { return reinterpret_cast<half*>(slot + slotOffset); }
};

// Line is one row, in the registers of a block.
struct Line {
  const Pair& p;
  float4 x[MostQuads] = {};

  template <class Visit> DEVICE void forEachQuad(Visit visit) const {
#pragma unroll
    for (int i = 0; i < MostQuads; i++)
      if (const int column = 4 * (i * Threads + threadIdx.x); column < p.width) visit(i, column);
  }

  DEVICE void add(const float* from) {
    forEachQuad([&](int i, int column) { x[i] = x[i] + load4(from + column); });
  }

  DEVICE void norm(const float* gain, float epsilon) {
    __shared__ float warpSquares[Threads / Warp];
    float4 gains[MostQuads];
    float squares = 0;
    forEachQuad([&](int i, int column) { gains[i] = load4(gain + column), squares += dot(x[i], x[i]); });
    squares = sumOfLanes(squares);
    __syncthreads();
    if (lane() == 0) warpSquares[warp()] = squares;
    __syncthreads();
    const float scale = rsqrtf(sumOfLanes<Threads / Warp>(warpSquares[lane() % (Threads / Warp)]) / p.width + epsilon);
    forEachQuad([&](int i, int) { x[i] = x[i] * scale * gains[i]; });
  }

  DEVICE void takeHidden(int row) {
    add(p.residual + size_t(row) * p.stride);
#pragma unroll 4
    for (int slice = 0; slice < p.sliceCount; slice++) add(p.slices + size_t(slice) * p.sliceStride + size_t(row) * p.stride);
    norm(p.finalGain, p.finalEpsilon);
    norm(p.hiddenGain, p.hiddenEpsilon);
  }

  DEVICE void load(const half* from) {
    forEachQuad([&](int i, int column) {
      const uint2 bits = *reinterpret_cast<const uint2*>(from + column);
      x[i] = widen(bits.x, bits.y);
    });
  }

  DEVICE void store(half* to) const {
    forEachQuad([&](int i, int column) { store4(to + column, x[i]); });
  }
};

// carry gives a window's first row what its last window left. Only this block reads or writes the slot.
DEVICE void carry(const Pair& p, const Window w) {
  Line before{p}, last{p};
  awaitEarlierKernels();
  if (w.position > 0) before.load(w.keep > 0 ? p.record(w.replayAt + w.keep - 1) : p.inSlot(w.slot));
  if (w.rows == 0) return before.store(p.inSlot(w.slot));
  before.store(p.before(w.firstRow));
  if (p.stage != InRound) return;
  last.takeHidden(w.firstRow + w.rows - w.drafts - 1);
  last.store(p.inSlot(w.slot));
}

// passOn gives a row's hidden row to the next, and to its record or snapshot.
DEVICE void passOn(const Pair& p, const Window w, int row) {
  const int index = row - w.firstRow, draft = index - (w.rows - w.drafts);
  Line line{p};
  awaitEarlierKernels();
  line.takeHidden(row);
  if (index + 1 < w.rows) line.store(p.before(row + 1));
  if (index + 1 == w.snapshotAfter) line.store(p.inSlot(w.snapshot));
  if (draft >= 0) line.store(p.record(w.recordAt + draft));
}

// pairRows has blocks for the embeddings, for the windows' first rows, and in a round for passing on.
KERNEL __launch_bounds__(Threads) pairRows(const __grid_constant__ Pair p) {
  const int index = blockIdx.x, job = blockIdx.y;
  if (index >= (job == 1 ? p.table->windowCount : p.table->rowCount)) return awaitEarlierKernels();
  if (job == 2) return passOn(p, p.table->windows[p.table->rows[index].window], index);
  if (job == 1 && p.stage != LaterGuess) return carry(p, p.table->windows[index]);
  Line line{p};
  awaitEarlierKernels();
  if (job == 0) {
    line.add(p.embedded + size_t(index) * p.stride);
    line.norm(p.embeddingGain, p.embeddingEpsilon);
    line.store(p.paired + size_t(index) * p.pairedStride);
  } else {
    // The stream's last guess left its residual in the same row.
    line.takeHidden(index);
    line.store(p.before(index));
  }
}
