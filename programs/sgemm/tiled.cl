#include "dense.h"
#include "matrix_gpu.h"
