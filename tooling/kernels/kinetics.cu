// The rates of a reaction mechanism, written out as code generators do. It takes ptxas seconds.
#include "bounds.h"

constexpr int SPECIES = 24, REACTIONS = 200;

KERNEL kinetics(double* rates, const double* amounts, const double* temperatures, int cells) {
    const int cell = blockIdx.x * blockDim.x + threadIdx.x;
    if (cell >= cells) return;
    const double temperature = temperatures[cell], logarithm = log(temperature);
    double amount[SPECIES], rate[SPECIES] = {};
#pragma unroll
    for (int i = 0; i < SPECIES; ++i) amount[i] = amounts[i * cells + cell];
#pragma unroll
    for (int r = 0; r < REACTIONS; ++r) {
        const int a = r % SPECIES, b = (r * 7 + 3) % SPECIES, c = (r * 11 + r / SPECIES) % SPECIES;
        const double forward =
            exp(0.013 * r + 0.1 * (r % 9) * logarithm - (300.0 + 17 * r) / temperature);
        const double progress = forward * (amount[a] * amount[b] - amount[c] * (1 + 0.01 * r));
        rate[a] -= progress, rate[b] -= progress, rate[c] += progress;
    }
#pragma unroll
    for (int i = 0; i < SPECIES; ++i) rates[i * cells + cell] = rate[i];
}
