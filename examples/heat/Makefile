# Tune the whole program, then build it with the recipes. From this folder:
#
#   ciq-catalog tune-program --build make --run ./heat --compare 'checksum: .*' -o run
#   ciq-catalog exec run/recipes -- nvcc -arch=native heat.cu -o heat

ARCH ?= native

heat: heat.cu
	nvcc -arch=$(ARCH) heat.cu -o heat
