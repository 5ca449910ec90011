// What the matmul kernels share: their arguments, and what becomes of their sums.
#pragma once
#include "decoder.cuh"
#include "table.cuh"

enum Finish {
  Store,      // floats, with a bias if there is one
  GatePairs,  // a tile is eight gates and their eight values; halves of silu(gate) * value
  GateStored  // the same, with gates that an earlier launch stored
};

// Routed makes a matmul run each expert on its own (row, expert) pairs.
struct Routed {
  const Routing* routing;  // null for a dense product
  const int* pairs;
  const float* weights;  // if set, multiplies each pair's output
  uint64_t expertBytes;
  int firstEdge, endEdge, firstExpert;
  int inputIsEachPair;  // rather than each row
};

constexpr int MostRows = 2048;  // pair = slot * MostRows + row

struct Matmul {
  Matrix matrix;
  Routed routed;
  const int* rowCount;
  const half* in;
  void* out;
  const float* biasOrGates;
  int outStride, sliceStride;
  Finish finish;
};

// copyTile starts a lane's share of copying a block's header, and after it the steps from so many bytes on.
template <int Bytes> DEVICE void copyTile(bool wanted, uint32_t to, const char* block, unsigned skipped) {
#pragma unroll
  for (int at = 0; at < Bytes; at += 16 * Warp) {
    const bool inHeader = at == 0 && 16 * lane() < Weights::HeaderBytes, inTile = at + 16 * Warp <= Bytes || at + 16 * lane() < Bytes;
    copy16If(wanted && inTile, to + at, block + (inHeader ? 0 : skipped) + at);
  }
}

// Finisher stores a block's sums, of which each warp holds WarpTiles tiles. Each
// thread finishes one column. With GatePairs that is a gate's, and its value lies eight on.
template <int Warps, int WarpTiles> struct Finisher {
  static constexpr int Columns = Warps * WarpTiles * TileRows, SumStride = Columns + 4;

  const Matmul& p;
  const int firstTile;
  const size_t expertOffset;
  const float2 gains = ownGains();  // fetched early, while there is time to wait for them

  DEVICE int columnCount() const { return p.finish == GatePairs ? Columns / 2 : Columns; }
  DEVICE int ownOutput() const { return threadIdx.x % columnCount(); }
  DEVICE int ownColumn() const { return p.finish == GatePairs ? ownOutput() / 8 * TileRows + ownOutput() % 8 : ownOutput(); }

  // ownGains is the column's gain, and then its bias or its value's gain.
  DEVICE float2 ownGains() const {
    const int output = firstTile * TileRows + ownColumn();
    if (output >= p.matrix.outputs) return {};
    const float* gains = p.matrix.gains + expertOffset / sizeof(float);
    return {gains[output], p.finish == GatePairs ? gains[output + 8] : p.finish == Store && p.biasOrGates ? p.biasOrGates[output] : 0.f};
  }

  // transpose leaves the sums in shared memory by rows, so that one small loop can store them in whole lines.
  template <int Octets> static DEVICE void transpose(const float (&sums)[WarpTiles][Octets][4], float* shared) {
    float* mine = shared + lane() % 4 * 2 * SumStride + warp() * WarpTiles * TileRows + lane() / 4;
    __syncthreads();
#pragma unroll
    for (int tile = 0; tile < WarpTiles; tile++)
#pragma unroll
      for (int i = 0; i < 4 * Octets; i++) mine[(i / 4 * 8 + i % 2) * SumStride + tile * TileRows + i / 2 % 2 * 8] = sums[tile][i / 4][i % 4];
    __syncthreads();
  }

  // store overwrites shared. pairOf gives the round's row, or the pair, for each of the block's rows.
  template <int Octets, class PairOf> DEVICE void store(const float (&sums)[WarpTiles][Octets][4], float* shared, int rows, PairOf pairOf) const {
    transpose(sums, shared);
    if (firstTile * TileRows + ownColumn() >= p.matrix.outputs) return;
    auto forEachRow = [&](auto store) {
      const int output = blockIdx.y * columnCount() + ownOutput();
      const float* column = shared + ownColumn();
#pragma unroll 4
      for (int row = threadIdx.x / columnCount(); row < rows; row += Warps * Warp / columnCount())
        store(pairOf(row) * p.outStride + output, column + row * SumStride, pairOf(row));
    };
    float* floats = static_cast<float*>(p.out) + size_t(blockIdx.z) * p.sliceStride;
    half* halves = static_cast<half*>(p.out);
    if (p.finish == Store) forEachRow([&](int at, const float* sum, int pair) {
      floats[at] = fmaf(sum[0], gains.x, gains.y) * (p.routed.weights ? p.routed.weights[pair] : 1.f);
    });
    else forEachRow([&](int at, const float* sum, int) {
      const float own = sum[0] * gains.x;
      halves[at] = toHalf(p.finish == GatePairs ? silu(own) * (sum[8] * gains.y) : silu(p.biasOrGates[at]) * own);
    });
  }
};
