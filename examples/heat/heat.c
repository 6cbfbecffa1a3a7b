/* heat STEPS: heat spreads along a rod whose ends are kept at 0. Each rank works on its own stretch.
   It reads the temperatures from start.txt, and prints those at the end. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CELLS 120

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Comm_rank(world, &rank);
    MPI_Comm_size(world, &ranks);
    if (argc != 2 || CELLS % ranks) {
        fprintf(stderr, "usage: heat STEPS, with a number of ranks that divides %d\n", CELLS);
        MPI_Abort(world, 2);
    }

    double rod[CELLS], own[CELLS + 2] = {0}, next[CELLS + 2] = {0};
    FILE *start = rank ? NULL : fopen("start.txt", "r");
    for (int i = 0; rank == 0 && i < CELLS; i++)
        if (!start || fscanf(start, "%lf", &rod[i]) != 1) {
            fprintf(stderr, "start.txt must hold %d numbers\n", CELLS);
            MPI_Abort(world, 2);
        }

    int n = CELLS / ranks, left = rank ? rank - 1 : MPI_PROC_NULL, right = rank + 1 < ranks ? rank + 1 : MPI_PROC_NULL;
    MPI_Scatter(rod, n, MPI_DOUBLE, own + 1, n, MPI_DOUBLE, 0, world);
    for (int step = atoi(argv[1]); step > 0; step--) {
        MPI_Sendrecv(own + 1, 1, MPI_DOUBLE, left, 0, own + n + 1, 1, MPI_DOUBLE, right, 0, world, MPI_STATUS_IGNORE);
        MPI_Sendrecv(own + n, 1, MPI_DOUBLE, right, 0, own, 1, MPI_DOUBLE, left, 0, world, MPI_STATUS_IGNORE);
        for (int i = 1; i <= n; i++) next[i] = (own[i - 1] + 2 * own[i] + own[i + 1]) / 4;
        memcpy(own + 1, next + 1, n * sizeof *own);
    }
    MPI_Gather(own + 1, n, MPI_DOUBLE, rod, n, MPI_DOUBLE, 0, world);

    if (rank == 0) fprintf(stderr, "%d ranks\n", ranks);
    for (int i = 0; rank == 0 && i < CELLS; i++) printf("%.6f\n", rod[i]);
    return MPI_Finalize();
}
