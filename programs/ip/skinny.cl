#include "layout.h"
#include "matrix_skinny.h"
