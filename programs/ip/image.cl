#include "layout.h"
#include "matrix_image.h"
