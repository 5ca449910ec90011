// Adds the last projection's slices to the residual, in order, and norms it
// for the next one. A threadgroup holds a row in registers.
#include "table.h"

constant constexpr int Threads = 512, MostQuads = 4;

struct Norm {
  const device Table* table;
  const device float* source;  // the residual, unless this is its first norm
  device float* residual;
  const device float* slices;
  const device float* gain;  // zero past the model's width
  device half* normed;
  device float* exact;  // if set, also gets the normed row
  int sliceCount, sliceStride, stride;
  int outputsOnly;  // gather the rows that the head reads, and leave the residual
  float inverseWidth, epsilon;
};

[[kernel, max_total_threads_per_threadgroup(512)]] void addAndNorm(
    constant Norm& p [[buffer(0)]], threadgroup float* squaresOfGroups [[threadgroup(0)]], uint3 place [[threadgroup_position_in_grid]],
    uint simdgroup [[simdgroup_index_in_threadgroup]], uint lane [[thread_index_in_simdgroup]]) {
  const int row = int(place.x), firstColumn = 4 * int(simdgroup * Lanes + lane);
  if (row >= (p.outputsOnly ? p.table->outputCount : p.table->rowCount)) return;
  const int from = (p.outputsOnly ? p.table->outputs[row].row : row) * p.stride, to = row * p.stride;
  float4 x[MostQuads];
  float squares = 0.f;
  UNROLL for (int i = 0; i < MostQuads; i++) {
    const int column = firstColumn + 4 * i * Threads;
    if (column >= p.stride) continue;
    x[i] = load4(p.source + from + column);
    for (int slice = 0; slice < p.sliceCount; slice++) x[i] += load4(p.slices + ulong(slice) * p.sliceStride + from + column);
    squares += innerProduct(x[i], x[i]);
    if (!p.outputsOnly) store4(p.residual + from + column, x[i]);
  }
  squares = simd_sum(squares);
  if (lane == 0) squaresOfGroups[simdgroup] = squares;
  threadgroup_barrier(mem_flags::mem_threadgroup);
  if (firstColumn >= p.stride) return;  // whole simdgroups, since a stride is a multiple of 256
  const float scale = rsqrt(fma(simd_sum(lane < Threads / Lanes ? squaresOfGroups[lane] : 0.f), p.inverseWidth, p.epsilon));
  UNROLL for (int i = 0; i < MostQuads; i++) {
    const int column = firstColumn + 4 * i * Threads;
    if (column >= p.stride) continue;
    const float4 normed = x[i] * scale * load4(p.gain + column);
    store4(p.normed + to + column, normed);
    if (p.exact != nullptr) store4(p.exact + to + column, normed);
  }
}
