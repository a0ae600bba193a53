// How the kernels for decoding share out the work. A job is TM rows of one matrix, and one of SPLIT parts of its keys.
#pragma once
#include "attention.h"

#define ROW_BLOCKS CEIL_DIV(ROWS, TM)
#define FOR_OWN_ROWS UNROLL for (int i = 0; i < TM; i++)

typedef struct {
    int g, m0, part;  // its matrix, its first row, and its part of the keys
    int in_use;       // the matrix's keys
    int first, end;   // the part's keys, without those that none of its rows sees
} Job;

// Declares `job`, whose part is in steps of `step` keys. Mesa's compiler would keep a structure that a
// function returns in private memory.
#define DECLARE_JOB(number, step)                  \
    Job job;                                       \
    job.m0 = (uint)(number) % ROW_BLOCKS * TM;     \
    job.part = (uint)(number) / ROW_BLOCKS % SPLIT; \
    job.g = (uint)(number) / (ROW_BLOCKS * SPLIT); \
    job.in_use = IN_USE(job.g);                    \
    SET_PART(job.first, job.end, job.part, step, job.m0, min(job.m0 + TM, ROWS) - 1, job.in_use)
