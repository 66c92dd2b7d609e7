// Loops that do nothing but multiply, or nothing but read, in the processor's widest vectors.
#include <stdint.h>

#if defined(__AVX512F__)
#define BYTES 64
#elif defined(__AVX__)
#define BYTES 32
#else
#define BYTES 16
#endif

typedef float Floats __attribute__((vector_size(BYTES)));
typedef uint64_t Words __attribute__((vector_size(BYTES), aligned(1)));

// Enough independent sums to hide the latency of each.
enum { CHAINS = 12, STREAMS = 4 };

// A multiply-add counts as two operations.
float multiply(int64_t operations, float x) {
  Floats sums[CHAINS], total = {0};
#pragma GCC unroll 12
  for (int i = 0; i < CHAINS; ++i) sums[i] = total + x * (float)i;
  const Floats factor = total + x;
  for (; operations > 0; operations -= 2 * CHAINS * BYTES / 4) {
#pragma GCC unroll 12
    for (int i = 0; i < CHAINS; ++i) sums[i] = sums[i] * factor + factor;
  }
#pragma GCC unroll 12
  for (int i = 0; i < CHAINS; ++i) total += sums[i];
  for (int lane = 1; lane < BYTES / 4; ++lane) x += total[lane];
  return x + total[0];
}

// The processor's quickest way to add four products of bytes to each 32-bit lane. Without a dot
// product on x86, it leaves out the widening of 16-bit sums, so that no kernel can pass it.
#if defined(__aarch64__)
#define ADD_PRODUCTS "sdot %0.4s, %1.16b, %1.16b" : "+w"(sums[i]) : "w"(factor)
#elif defined(__AVX512VNNI__)
#define ADD_PRODUCTS "vpdpbusd %1, %1, %0" : "+v"(sums[i]) : "v"(factor)
#elif defined(__AVXVNNI__)
#define ADD_PRODUCTS "%{vex%} vpdpbusd %1, %1, %0" : "+x"(sums[i]) : "x"(factor)
#else
#define ADD_PRODUCTS \
  "vpmaddubsw %2, %2, %1; vpaddw %1, %0, %0" : "+x"(sums[i]), "=&x"(products) : "x"(factor)
#endif

void multiply_bytes(int64_t operations) {
  Floats sums[CHAINS] = {0}, factor = {1}, products;
  for (; operations > 0; operations -= 2 * CHAINS * BYTES) {
#pragma GCC unroll 12
    for (int i = 0; i < CHAINS; ++i) __asm__ volatile(ADD_PRODUCTS);
  }
}

// A core reads several streams faster than one.
uint64_t read_all(const Words* words, int64_t bytes) {
  const int64_t length = bytes / BYTES / STREAMS;
  Words seen = {0};
  for (int64_t i = 0; i < length; ++i) {
#pragma GCC unroll 4
    for (int stream = 0; stream < STREAMS; ++stream) seen |= words[stream * length + i];
  }
  uint64_t all = 0;
  for (int lane = 0; lane < BYTES / 8; ++lane) all |= seen[lane];
  return all;
}
