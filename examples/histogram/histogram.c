/* Counts the CK_WIDTH bytes of x.in.bin. Writes the counts to counts.out.bin, and the time to tmp-ck-timer.json. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static uint32_t tables[TABLES][256];

static void require(int holds, const char *otherwise) {
    if (holds) return;
    fprintf(stderr, "%s\n", otherwise);
    exit(1);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

int main(void) {
    require(getenv("CK_WIDTH") != NULL, "CK_WIDTH is not set");
    const size_t width = strtoul(getenv("CK_WIDTH"), NULL, 10);
    uint8_t *x = malloc(width);
    FILE *input = fopen("x.in.bin", "rb");
    require(x && input && fread(x, 1, width, input) == width, "x.in.bin cannot be read");

    const double began = now();
    size_t i = 0;
    for (; i + TABLES <= width; i += TABLES)
        for (int table = 0; table < TABLES; table++) tables[table][x[i + table]]++;
    for (; i < width; i++) tables[0][x[i]]++;
    for (int table = 1; table < TABLES; table++)
        for (int value = 0; value < 256; value++) tables[0][value] += tables[table][value];
    const double seconds = now() - began;

    FILE *output = fopen("counts.out.bin", "wb"), *timer = fopen("tmp-ck-timer.json", "w");
    require(output && timer, "the results cannot be written");
    fwrite(tables[0], sizeof tables[0], 1, output);
    fprintf(timer, "{\"execution_time\": %.9f}\n", seconds);
    return fclose(output) || fclose(timer);
}
