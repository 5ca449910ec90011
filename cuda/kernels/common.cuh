// What every kernel shares: ordering between launches, reductions and the
// instructions that CUDA C++ has no words for.
//
// Everything is built with -fmad=false, and each fused operation is written
// out, so that neither nvcc nor the driver can change a row's bits.
#pragma once
#include <cuda_fp16.h>
#include <stdint.h>

#define DEVICE __device__ __forceinline__
#define KERNEL extern "C" __global__ void

constexpr int Warp = 32;
constexpr unsigned AllLanes = 0xffffffffu;
#define MINUS_INFINITY __int_as_float(0xff800000)

DEVICE int lane() { return threadIdx.x % Warp; }
DEVICE int warp() { return threadIdx.x / Warp; }

// From compute capability 9.0 a kernel may start while those before it still
// run. Until awaitEarlierKernels it may read only weights, the table and what
// earlier rounds wrote, and may write nothing. Every block calls it, so that a
// kernel's end implies the end of all before it.
//
// The PTX is for 8.0, so these instructions are comments that kernels.PTX turns on.
DEVICE void releaseNextKernel() { asm volatile("//overlapped griddepcontrol.launch_dependents;"); }

// A small kernel that a dense matmul follows releases it only here. The device is
// nearly empty by then, so the matmul's blocks spread evenly.
DEVICE void awaitEarlierKernels() {
  asm volatile("//overlapped griddepcontrol.wait;" ::: "memory");
  releaseNextKernel();
}

// Reductions over aligned groups of lanes. Every lane gets the same bits.
template <int Lanes = Warp> DEVICE float sumOfLanes(float x) {
#pragma unroll
  for (int distance = Lanes / 2; distance > 0; distance /= 2) x += __shfl_xor_sync(AllLanes, x, distance);
  return x;
}

template <int Lanes = Warp> DEVICE float maxOfLanes(float x) {
#pragma unroll
  for (int distance = Lanes / 2; distance > 0; distance /= 2) x = fmaxf(x, __shfl_xor_sync(AllLanes, x, distance));
  return x;
}

DEVICE float power2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

constexpr float Log2E = 1.4426950408889634f;
DEVICE float exponential(float x) { return power2(x * Log2E); }
DEVICE float sigmoid(float x) { return __fdividef(1.f, 1.f + exponential(-x)); }
DEVICE float silu(float x) { return x * sigmoid(x); }

// ordered maps floats to integers of the same order. Adding zero removes a zero's sign.
DEVICE uint32_t ordered(float x) {
  const uint32_t bits = __float_as_uint(x + 0.f);
  return bits >> 31 ? ~bits : bits | 0x80000000u;
}

DEVICE float4 load4(const float* p) { return *reinterpret_cast<const float4*>(p); }
DEVICE void store4(float* p, float4 v) { *reinterpret_cast<float4*>(p) = v; }
DEVICE float4 operator+(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }
DEVICE float4 operator*(float4 a, float4 b) { return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w}; }
DEVICE float4 operator*(float4 a, float b) { return {a.x * b, a.y * b, a.z * b, a.w * b}; }
DEVICE float4 fma4(float4 a, float b, float4 c) { return {fmaf(a.x, b, c.x), fmaf(a.y, b, c.y), fmaf(a.z, b, c.z), fmaf(a.w, b, c.w)}; }
DEVICE float dot(float4 a, float4 b) { return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, a.x * b.x))); }

// Activations are halves. They saturate, since an infinity would spread as NaNs.
DEVICE float saturate(float x) { return fminf(fmaxf(x, -65504.f), 65504.f); }
DEVICE half toHalf(float x) { return __float2half_rn(saturate(x)); }
DEVICE half2 asHalves(uint32_t bits) { return *reinterpret_cast<half2*>(&bits); }
DEVICE uint32_t asBits(half2 pair) { return *reinterpret_cast<uint32_t*>(&pair); }
DEVICE uint32_t toHalves(float low, float high) { return asBits(__floats2half2_rn(saturate(low), saturate(high))); }
DEVICE float4 widen(uint32_t low, uint32_t high) {
  const float2 first = __half22float2(asHalves(low)), last = __half22float2(asHalves(high));
  return {first.x, first.y, last.x, last.y};
}
DEVICE void store4(half* p, float4 v) { *reinterpret_cast<uint2*>(p) = {toHalves(v.x, v.y), toHalves(v.z, v.w)}; }

DEVICE uint32_t sharedAddress(const void* p) { return static_cast<uint32_t>(__cvta_generic_to_shared(p)); }

// copy16If starts to move 16 bytes to shared memory, through the multiprocessor's own cache if Cached.
// It is predicated by hand, since the compiler would branch around each copy.
template <bool Cached = false> DEVICE void copy16If(bool wanted, uint32_t to, const void* from) {
  if constexpr (Cached) asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.ca.shared.global [%0], [%1], 16; }" ::"r"(to), "l"(from), "r"(int(wanted)));
  else asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global [%0], [%1], 16; }" ::"r"(to), "l"(from), "r"(int(wanted)));
}

DEVICE void copy16OrZero(uint32_t to, const void* from, bool wanted) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(wanted ? 16 : 0) : "memory");
}

DEVICE void commitCopies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int StillRunning> DEVICE void awaitCopies() { asm volatile("cp.async.wait_group %0;" ::"n"(StillRunning) : "memory"); }

// mma adds the product of a 16x16 and a 16x8 fragment to sums. With g = lane / 4
// and t = lane % 4, a lane's sums are rows g and g + 8 of columns 2t and 2t + 1.
DEVICE void mma(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
