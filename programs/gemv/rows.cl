#include "dense.h"
#include "matrix_rows.h"
