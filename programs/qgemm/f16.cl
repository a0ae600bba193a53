#include "dense.h"
#include "expand.h"
#include "matrix_f16.h"
