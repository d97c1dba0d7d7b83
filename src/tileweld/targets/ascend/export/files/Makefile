# `make check` builds the model, runs it on the inputs in check/, and compares its outputs with those there.
# It builds for the device if CMake finds CANN (source its set_env.sh first), and otherwise for the emulation.
BUILD ?= build

.PHONY: all check
all:
	cmake -S . -B "$(BUILD)" $(CMAKE_FLAGS)
	+cmake --build "$(BUILD)"

check: all
	"$(BUILD)/run" --check . check
