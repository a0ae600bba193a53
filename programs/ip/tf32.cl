#include "layout.h"
#include "matrix_tf32.h"
