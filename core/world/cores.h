#pragma once

#include <sched.h>

#include <span>

namespace doppio {

// Open MPI binds each of two ranks to one core unless it is told otherwise, which suits programs of
// one thread. If such a default leaves cores idle, this frees the thread to use all of mpirun's.
// `neighbours` are the cores of each rank on this machine.
void LiftDefaultBinding(std::span<const cpu_set_t> neighbours);

// This thread's cores, each divided among the ranks that may run on it; at least 1.
int ShareOfCores(std::span<const cpu_set_t> neighbours);

}  // namespace doppio
