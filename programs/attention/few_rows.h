// How along.cl and decode.cl share out the work. A job is TM rows of one matrix, and one of the SPLIT parts of its keys.
#pragma once
#include "attention.h"

#define ROW_BLOCKS CEIL_DIV(ROWS, TM)
#define FOR_OWN_ROWS UNROLL for (int i = 0; i < TM; i++)

typedef struct {
    int g, m0, part;  // its matrix, its first row, and its part of the keys
    int in_use;       // the matrix's keys
    int first, end;   // the part's keys, without those that none of its rows sees
} Job;

// A part starts at a multiple of `step` keys.
INLINE Job job_number(uint number, __global const int *used, int step) {
    Job job;
    job.m0 = number % ROW_BLOCKS * TM;
    job.part = number / ROW_BLOCKS % SPLIT;
    job.g = number / (ROW_BLOCKS * SPLIT);
    job.in_use = IN_USE(job.g);
    const int length = PART_LENGTH(job.in_use, step), last_row = min(job.m0 + TM, ROWS) - 1;
    job.first = job.part * length;
    job.end = min(job.first + length, MOST_SEEN(job.m0, last_row, job.in_use));
    return job;
}
