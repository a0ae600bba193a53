#include "layout.h"
#include "matrix_wgmma.h"
