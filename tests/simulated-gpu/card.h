// The state of the simulated cards, which the CUDA runtime, the driver, NCCL and the operators share.
// docs/gpu.md lists the settings, and says what the simulator does and does not show.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace simulator {

// A device address is a host address with this bit set. No x86-64 processor can dereference such an address, so host
// code that reads device memory crashes, as it would beside a real card.
constexpr uintptr_t kDeviceBit = uintptr_t(1) << 62;
constexpr int kMaxCards = 8;

inline bool is_device_address(const void* address) { return reinterpret_cast<uintptr_t>(address) & kDeviceBit; }

inline char* host_address(const void* address) {
  return reinterpret_cast<char*>(reinterpret_cast<uintptr_t>(address) & ~kDeviceBit);
}

// Returns the variable SIMULATED_GPU_<name>, or an empty text if it is not set.
std::string setting(const char* name);

int card_count();

// Returns the compute capability without its dot, such as 90.
int capability();

size_t total_bytes();

// Returns the memory that neither another program nor this process has taken on the card.
size_t free_bytes(int card);

// Records an allocation on the card or, with a negative size, its release.
void count_allocation(int card, ptrdiff_t bytes);

// The card that cudaSetDevice chose on this thread.
extern thread_local int current_card;

// The ATen operator that this thread is running, which the trace names as the cause of a synchronization.
extern thread_local const char* current_operator;

// Creates the card's primary context if this process has none there yet.
void create_context(int card);
bool has_context(int card);

// Appends "simulated-gpu cuda:<card> <event> <detail>" to the file that SIMULATED_GPU_TRACE names.
void trace(const char* event, const std::string& detail, int card = current_card);

// Simulated work finishes as soon as it is queued, except for a collective that has lost a rank. That one stalls every
// stream until its communicator is aborted.
void set_stalled(bool is_stalled);
bool is_stalled();

// Traces a host synchronization, and blocks for as long as the streams are stalled.
void synchronize_host();

}  // namespace simulator
