#include "layout.h"
#include "matrix_gpu.h"
