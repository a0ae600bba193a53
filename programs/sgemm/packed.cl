#include "dense.h"
#include "matrix_cpu.h"
