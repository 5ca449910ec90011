// Adds the last projection's slices to the residual, in order, and norms it
// for the next one. A block holds a row in registers.
#include "table.cuh"

constexpr int Threads = 512, MostQuads = 4;

struct Norm {
  const Table* table;
  const float* source;  // the residual, unless this is its first norm
  float* residual;
  const float* slices;
  const float* gain;  // zero past the model's width
  half* normed;
  float* exact;  // if set, also gets the normed row
  int sliceCount, sliceStride, stride;
  int outputsOnly;  // gather the rows that the head reads, and leave the residual
  float inverseWidth, epsilon;
};

KERNEL __launch_bounds__(Threads) addAndNorm(const __grid_constant__ Norm p) {
  __shared__ float warpSquares[Threads / Warp];
  if (blockIdx.x >= (p.outputsOnly ? p.table->outputCount : p.table->rowCount)) return awaitEarlierKernels();
  const size_t from = size_t(p.outputsOnly ? p.table->outputs[blockIdx.x].row : blockIdx.x) * p.stride, to = size_t(blockIdx.x) * p.stride;
  auto forEachQuad = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < MostQuads; i++)
      if (const int column = 4 * (i * Threads + threadIdx.x); column < p.stride) visit(i, column);
  };
  float4 x[MostQuads], gain[MostQuads];
  forEachQuad([&](int i, int column) { gain[i] = load4(p.gain + column); });
  awaitEarlierKernels();

  forEachQuad([&](int i, int column) { x[i] = load4(p.source + from + column); });
  // Four slices are in flight at once, since a decode round only waits for them.
  for (int first = 0; first < p.sliceCount; first += 4) {
    float4 parts[MostQuads][4];
    forEachQuad([&](int i, int column) {
#pragma unroll
      for (int j = 0; j < 4; j++) parts[i][j] = first + j < p.sliceCount ? load4(p.slices + size_t(first + j) * p.sliceStride + from + column) : float4{};
    });
    forEachQuad([&](int i, int) { x[i] = x[i] + parts[i][0] + parts[i][1] + parts[i][2] + parts[i][3]; });
  }
  float squares = 0;
  forEachQuad([&](int i, int column) {
    squares += dot(x[i], x[i]);
    if (!p.outputsOnly) store4(p.residual + from + column, x[i]);
  });
  squares = sumOfLanes(squares);
  if (lane() == 0) warpSquares[warp()] = squares;
  __syncthreads();
  const float scale = rsqrtf(fmaf(sumOfLanes<Threads / Warp>(warpSquares[lane() % (Threads / Warp)]), p.inverseWidth, p.epsilon));
  forEachQuad([&](int i, int column) {
    const float4 normed = x[i] * scale * gain[i];
    store4(p.normed + to + column, normed);
    if (p.exact) store4(p.exact + to + column, normed);
  });
}
