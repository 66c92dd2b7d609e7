// The kernels' common arithmetic, which touches no device memory and so needs no checks.
#define TC_COMMON inline __attribute__((used))

#include <prelude.h>

#include "cast/convert.h"
