// The instructions of compute capability 9.0 that wide.cu needs: barriers that
// count bytes, bulk copies, and products by four warps at once.
#pragma once
#include "common.cuh"

// Barrier passes through numbered phases. One ends when all have arrived and all expected bytes have.
struct Barrier {
  uint64_t state;

  DEVICE void start(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1; fence.proxy.async.shared::cta;" ::"r"(sharedAddress(this)), "r"(arrivals) : "memory");
  }

  DEVICE void arrive() { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(sharedAddress(this)) : "memory"); }

  DEVICE void await(unsigned phase) {
    asm volatile("{ .reg .pred ended; again: mbarrier.try_wait.parity.shared.b64 ended, [%0], %1; @!ended bra again; }" ::"r"(sharedAddress(this)), "r"(phase % 2) : "memory");
  }

  // copy arrives, and holds the phase open until the bytes are in shared memory.
  DEVICE void copy(uint32_t to, const void* from, int bytes) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared.b64 _, [%0], %3;"
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%1], [%2], %3, [%0];" ::"r"(sharedAddress(this)),
        "r"(to), "l"(from), "r"(bytes)
        : "memory");
  }
};

// wgmma reads rows of 128 bytes whose 16-byte pieces change places in a pattern of eight rows.
constexpr int SwizzleBytes = 1024;
DEVICE int swizzled(int row, int piece) { return 128 * row + 16 * (piece ^ row % 8); }
DEVICE uint64_t describeSwizzled(uint32_t at) { return at % (1 << 18) / 16 | uint64_t(SwizzleBytes / 16) << 32 | 1ull << 62; }

// A warp's sums for 20 octets of rows, and its weights for 64 columns, are laid out as for mma.
using Sums = float[20][4];
using Fragments = uint32_t[4][4];

#define OCTET(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define FOUR_OCTETS(i) OCTET(i), OCTET(i + 1), OCTET(i + 2), OCTET(i + 3)
#define SIXTEEN_OCTETS FOUR_OCTETS(0), FOUR_OCTETS(4), FOUR_OCTETS(8), FOUR_OCTETS(12)
#define FIRST_32 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define FIRST_64 FIRST_32 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define FIRST_72 FIRST_64 ",%64,%65,%66,%67,%68,%69,%70,%71"
#define FIRST_80 FIRST_72 ",%72,%73,%74,%75,%76,%77,%78,%79"
#define WGMMA(rows, outputs, inputs, ...)                                                                     \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #rows "k16.f32.f16.f16 {" outputs "}, " inputs ", 1, 1, 1, 0;" \
               : __VA_ARGS__ : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))

// wgmma is an mma for each of the first Octets.
template <int Octets> DEVICE void wgmma(Sums& sums, const uint32_t (&a)[4], uint64_t b) {
  if constexpr (Octets == 8) WGMMA(64, FIRST_32, "{%32,%33,%34,%35}, %36", FOUR_OCTETS(0), FOUR_OCTETS(4));
  if constexpr (Octets == 16) WGMMA(128, FIRST_64, "{%64,%65,%66,%67}, %68", SIXTEEN_OCTETS);
  if constexpr (Octets == 18) WGMMA(144, FIRST_72, "{%72,%73,%74,%75}, %76", SIXTEEN_OCTETS, OCTET(16), OCTET(17));
  if constexpr (Octets == 20) WGMMA(160, FIRST_80, "{%80,%81,%82,%83}, %84", SIXTEEN_OCTETS, FOUR_OCTETS(16));
}

// pin keeps the compiler from moving a use of registers past this point, since it cannot know that wgmma runs on.
template <int Octets> DEVICE void pin(Sums& sums, Fragments& fragments) {
#pragma unroll
  for (int i = 0; i < Octets; i++) asm volatile("" : OCTET(i));
#pragma unroll
  for (int i = 0; i < 16; i++) asm volatile("" : "+r"(fragments[i / 4][i % 4]));
}

// startProducts multiplies the fragments by the 64 swizzled columns at rows.
template <int Octets> DEVICE void startProducts(Sums& sums, Fragments& fragments, uint32_t rows) {
  pin<Octets>(sums, fragments);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (int i = 0; i < 4; i++) wgmma<Octets>(sums, fragments[i], describeSwizzled(rows) + 2 * i);
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int Octets> DEVICE void awaitProducts(Sums& sums, Fragments& fragments) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  pin<Octets>(sums, fragments);
}
