#include "dense.h"
#include "matrix_wgmma.h"
