#include "dense.h"
#include "expand.h"
#include "matrix_gpu.h"
