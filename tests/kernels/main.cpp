#include "checks.h"

int main() {
  checks::check_simd();
  checks::check_tiles();
  checks::check_products();
  checks::check_quantized();
  std::printf("%ld checks passed, %ld failed\n", checks::passed, checks::failed);
  return checks::failed != 0;
}
