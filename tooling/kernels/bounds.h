// Kernel Tuner caps registers through a macro, and a kernel cannot have both a cap and bounds.
#if defined(MAXNREG) && MAXNREG
#define BOUNDED(threads) extern "C" __global__ void __maxnreg__(MAXNREG)
#define KERNEL BOUNDED(0)
#else
#define BOUNDED(threads) extern "C" __global__ void __launch_bounds__(threads)
#define KERNEL extern "C" __global__ void
#endif
