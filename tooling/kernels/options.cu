// Black-Scholes prices of calls and puts, in double precision.
#include "bounds.h"

KERNEL options(double* __restrict__ calls, double* __restrict__ puts, const double* __restrict__ spots,
               const double* __restrict__ strikes, const double* __restrict__ years) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    const double rate = 0.02, volatility = 0.3, spread = volatility * sqrt(years[i]);
    const double d = (log(spots[i] / strikes[i]) + (rate + 0.5 * volatility * volatility) * years[i]) / spread;
    const double discounted = strikes[i] * exp(-rate * years[i]);
    const double call = spots[i] * normcdf(d) - discounted * normcdf(d - spread);
    calls[i] = call;
    puts[i] = call - spots[i] + discounted;
}
