#include "dense.h"
#include "matrix_tf32.h"
