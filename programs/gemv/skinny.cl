#include "dense.h"
#include "matrix_skinny.h"
