#include "dense.h"
#include "matrix_image.h"
