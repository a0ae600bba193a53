#include "dense.h"
#include "matrix_f16.h"
