// The vector layer of the instruction set being compiled. generic.h documents its words.
#pragma once

#include TC_ISA_HEADER
