#include "layout.h"
#include "matrix_cpu.h"
