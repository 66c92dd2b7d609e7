// The vector layer of the instruction set being compiled. generic.h documents its functions.
#pragma once

#include TC_ISA_HEADER
