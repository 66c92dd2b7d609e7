// A reserved range of a generator's random 32-bit words.
#pragma once

#include "shared/format.h"

namespace tc {

// Words come in groups of 64, from 16 Philox counters: word `16 * w + c` of group `g` is output `w`
// of counter `first + 16 * g + c`. Vectors of any width then fill a group with no shuffle.
constexpr int kRandomBitsGroup = 64;

struct RandomBits {
  u64 key;
  u64 first;   // the counter's low half; a multiple of 16
  u64 domain;  // its high half, which keeps one key's uses apart
};

}  // namespace tc
