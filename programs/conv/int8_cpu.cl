#include "layout.h"
#include "matrix_int8_cpu.h"
