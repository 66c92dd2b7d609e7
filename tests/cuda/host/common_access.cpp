// The kernels' common loads and stores. Like the kernels, this file is compiled with the checks.
#define TC_COMMON inline __attribute__((used))

#include <prelude.h>

#include "runtime/access.h"
