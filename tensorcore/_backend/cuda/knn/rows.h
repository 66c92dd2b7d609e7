// A block of a matrix's rows, whose number may be known only when a recorded launch is replayed.
#pragma once

#include "runtime/access.h"

namespace tc::cuda {

// The launch covers `length` rows from `first` on, but only those below `end` exist. A replay
// supplies `end`, so a span may be cut short, or be empty.
struct Span {
  i64 end, first, length;
};

// A span of the matrix's own rows; or of `listed` positions in it, if those are not null.
// A row's number counts from the span's start. Masks and ids are indexed by position.
struct Rows {
  const i64* listed;
  i64 first, count;  // the count is negative if the span starts past its end

  TC_INLINE Rows(const i64* positions, const Span& span)
      : listed(positions), first(span.first), count(min(span.end - span.first, span.length)) {}

  TC_INLINE i64 position(i64 row) const { return listed ? listed[first + row] : first + row; }
};

}  // namespace tc::cuda
