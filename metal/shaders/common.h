// What every kernel shares.
//
// Shaders are compiled with safe mathematics and no contraction, and each fused
// operation is written out, so that the compiler cannot change a row's bits.
#include <metal_stdlib>
#pragma METAL fp contract(off)
using namespace metal;

#define UNROLL _Pragma("clang loop unroll(full)")

constant constexpr int Lanes = 32;
constant constexpr float Log2E = 1.4426950408889634f;

inline float exponential(float x) { return exp2(x * Log2E); }
inline float sigmoid(float x) { return 1.f / (1.f + exponential(-x)); }
inline float silu(float x) { return x * sigmoid(x); }
inline float4 silu(float4 x) { return float4{silu(x.x), silu(x.y), silu(x.z), silu(x.w)}; }

// innerProduct is dot with its order of operations fixed.
inline float innerProduct(float4 a, float4 b) { return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, a.x * b.x))); }

// ordered maps floats to integers of the same order. Both zeros are one.
inline uint ordered(float x) {
  const uint bits = x == 0.f ? 0u : as_type<uint>(x);
  return bits >> 31 ? ~bits : bits | 0x80000000u;
}

// Activations are halves. They saturate, since an infinity would spread as NaNs.
inline half toHalf(float x) { return half(fmin(fmax(x, -65504.f), 65504.f)); }
inline float2 widen(half2 h) { return float2{float(h.x), float(h.y)}; }
inline float4 widen(half4 h) { return float4{float(h.x), float(h.y), float(h.z), float(h.w)}; }

inline float2 load2(const device float* from) { return *reinterpret_cast<const device float2*>(from); }
inline float4 load4(const device float* from) { return *reinterpret_cast<const device float4*>(from); }
inline float4 load4(const device half* from) { return widen(*reinterpret_cast<const device half4*>(from)); }
inline void store2(device float* to, float2 x) { *reinterpret_cast<device float2*>(to) = x; }
inline void store2(device half* to, float2 x) { *reinterpret_cast<device half2*>(to) = half2{toHalf(x.x), toHalf(x.y)}; }
inline void store4(device float* to, float4 x) { *reinterpret_cast<device float4*>(to) = x; }
inline void store4(device half* to, float4 x) { *reinterpret_cast<device half4*>(to) = half4{toHalf(x.x), toHalf(x.y), toHalf(x.z), toHalf(x.w)}; }

// A lane holds two neighbours in one row of a simdgroup matrix: columns 2 * pairOfLane and the next.
// Apple does not document this. MLX relies on it too, and the check at load would see it change.
inline int rowOfLane(uint lane) { return int((lane >> 2 & 4) | (lane >> 1 & 3)); }
inline int pairOfLane(uint lane) { return int((lane >> 2 & 2) | (lane & 1)); }

// multiplyAdd is a * b + c for 8 by 8 matrices, each given as the lane's two elements. Sums are kept in that
// form, because to the compiler a simdgroup matrix is 64 floats, and it may leave an array of them in memory.
inline float2 multiplyAdd(float2 a, float2 b, float2 c) {
  simdgroup_float8x8 left, right, before, after;
  reinterpret_cast<thread float2&>(left.thread_elements()) = a;
  reinterpret_cast<thread float2&>(right.thread_elements()) = b;
  reinterpret_cast<thread float2&>(before.thread_elements()) = c;
  simdgroup_multiply_accumulate(after, left, right, before);
  return reinterpret_cast<thread float2&>(after.thread_elements());
}
