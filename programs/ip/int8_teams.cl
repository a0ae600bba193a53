#include "dense.h"
#include "matrix_int8_teams.h"
