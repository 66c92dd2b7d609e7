// Stands before the real header in an emulated build, where every set runs.
#pragma once

#define processor_has real_processor_has
#include_next "runtime/processor.h"
#undef processor_has

namespace tc {
inline bool processor_has(Isa) { return true; }
}  // namespace tc
