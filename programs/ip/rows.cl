#include "layout.h"
#include "matrix_rows.h"
