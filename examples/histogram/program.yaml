summary: A histogram of bytes, as a CK program in C
tensors: x [width] holds the bytes, and counts [256] how often each value occurs.
dtypes: [uint8]

inputs:
  width: {help: the number of bytes, default: 1000000, variables: [CK_WIDTH]}

variants:
  tables:
    summary: Counts in several tables at once, so that equal neighbours do not wait for each other.
    build: $CC -O2 $CK_OPTIONS -DTABLES=$TABLES histogram.c -o histogram
    command: ./histogram
    parameters:
      TABLES: [1, 2, 4]
