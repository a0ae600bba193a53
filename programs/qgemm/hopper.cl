#include "dense.h"
#include "expand.h"
#include "matrix_hopper.h"
