// Pairs each row's embedding with the hidden row before it, each normed, as the
// predictor's input. Slots and records hold hidden rows in that same form.
#include "table.h"

constant constexpr int Threads = 512, MostQuads = 4;
constant constexpr int InRound = 0, LaterGuess = 2;

struct Pair {
  const device Table* table;
  const device float* embedded;
  const device float* residual;
  const device float* slices;
  const device float* finalGain;  // of the norm that makes a hidden row of the residual
  const device float* embeddingGain;
  const device float* hiddenGain;
  device half* paired;
  device half* records;
  int sliceCount, sliceStride, stride, width, pairedStride, slotOffset;
  int stage;
  float finalEpsilon, embeddingEpsilon, hiddenEpsilon;
};

inline device half* before(constant Pair& p, int row) { return p.paired + row * p.pairedStride + p.width; }
inline device half* record(constant Pair& p, int index) { return p.records + index * p.width; }
inline device half* inSlot(constant Pair& p, device float* slot) { return reinterpret_cast<device half*>(slot + p.slotOffset); }

// Line is one row, in the registers of a threadgroup.
struct Line {
  threadgroup float* squaresOfGroups;
  int width, simdgroup, lane;
  float4 x[MostQuads];

  int column(int i) const { return 4 * (i * Threads + simdgroup * Lanes + lane); }

  template <typename T> void load(const device T* from) {
    UNROLL for (int i = 0; i < MostQuads; i++) x[i] = column(i) < width ? load4(from + column(i)) : float4(0.f);
  }

  void store(device half* to) const {
    UNROLL for (int i = 0; i < MostQuads; i++) {
      if (column(i) < width) store4(to + column(i), x[i]);
    }
  }

  void norm(const device float* gain, float epsilon) {
    float squares = 0.f;
    UNROLL for (int i = 0; i < MostQuads; i++) squares += innerProduct(x[i], x[i]);
    squares = simd_sum(squares);
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (lane == 0) squaresOfGroups[simdgroup] = squares;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    const float scale = rsqrt(simd_sum(lane < Threads / Lanes ? squaresOfGroups[lane] : 0.f) / float(width) + epsilon);
    UNROLL for (int i = 0; i < MostQuads; i++) {
      if (column(i) < width) x[i] = x[i] * scale * load4(gain + column(i));
    }
  }

  void takeHidden(constant Pair& p, int row) {
    load(p.residual + row * p.stride);
    for (int slice = 0; slice < p.sliceCount; slice++) {
      UNROLL for (int i = 0; i < MostQuads; i++) {
        if (column(i) < width) x[i] += load4(p.slices + ulong(slice) * p.sliceStride + row * p.stride + column(i));
      }
    }
    norm(p.finalGain, p.finalEpsilon);
    norm(p.hiddenGain, p.hiddenEpsilon);
  }
};

// carry gives a window's first row what its last window left. Only this threadgroup reads or writes the slot.
inline void carry(constant Pair& p, const device Window& w, thread Line& line) {
  if (w.position > 0) line.load(w.keep > 0 ? record(p, w.replayAt + w.keep - 1) : inSlot(p, w.slot));
  line.store(w.rows > 0 ? before(p, w.firstRow) : inSlot(p, w.slot));
  if (w.rows == 0 || p.stage != InRound) return;
  line.takeHidden(p, w.firstRow + w.rows - w.drafts - 1);
  line.store(inSlot(p, w.slot));
}

// passOn gives a row's hidden row to the next, and to its record or snapshot.
inline void passOn(constant Pair& p, const device Window& w, int row, thread Line& line) {
  const int index = row - w.firstRow, draft = index - (w.rows - w.drafts);
  line.takeHidden(p, row);
  if (index + 1 < w.rows) line.store(before(p, row + 1));
  if (index + 1 == w.snapshotAfter) line.store(inSlot(p, w.snapshot));
  if (draft >= 0) line.store(record(p, w.recordAt + draft));
}

// pairRows has threadgroups for the embeddings, for the windows' first rows, and in a round for passing on.
[[kernel, max_total_threads_per_threadgroup(512)]] void pairRows(
    constant Pair& p [[buffer(0)]], threadgroup float* squaresOfGroups [[threadgroup(0)]], uint3 place [[threadgroup_position_in_grid]],
    uint simdgroup [[simdgroup_index_in_threadgroup]], uint lane [[thread_index_in_simdgroup]]) {
  const int index = int(place.x), job = int(place.y);
  if (index >= (job == 1 ? p.table->windowCount : p.table->rowCount)) return;
  Line line{squaresOfGroups, p.width, int(simdgroup), int(lane), {}};
  if (job == 0) {
    line.load(p.embedded + index * p.stride);
    line.norm(p.embeddingGain, p.embeddingEpsilon);
    line.store(p.paired + index * p.pairedStride);
  } else if (job == 2) {
    passOn(p, p.table->windows[p.table->rows[index].window], index, line);
  } else if (p.stage != LaterGuess) {
    carry(p, p.table->windows[index], line);
  } else {
    // The stream's last guess left its residual in the same row.
    line.takeHidden(p, index);
    line.store(before(p, index));
  }
}
